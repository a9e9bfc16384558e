package e2e

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/test/lab"
	"github.com/nodeinit/nodeinit/test/lab/history"
)

const (
	userDataExamples = "../../cloud-init"
	// awkwardText is what a literal block can hold, if only just.
	awkwardText = "## template: jinja\n# {a} $(reboot) 'a' \"b\" \\\n#\ttab  \n   \n# --nodeinit--\n\n"
)

func withoutBinary(spec *nodeSpec) { spec.WithoutBinary = true }

func (s *scenario) binary() string {
	s.t.Helper()
	path, err := needLab(s.t).Binary()
	must(s.t, err)
	return path
}

// userData runs nodeinit cloud-init on this machine, as an operator would.
func (s *scenario) userData(config string, flags ...string) string {
	s.t.Helper()
	return s.nodeinit(append([]string{"cloud-init", "--config", s.configFile(config)}, flags...)...)
}

// nodeinit runs the product on this machine, as the cluster's administrator. It must succeed.
func (s *scenario) nodeinit(args ...string) string {
	s.t.Helper()
	out, err := s.cluster.Nodeinit(s.ctx, args...)
	must(s.t, err)
	return out
}

// configFile writes a file on this machine, in a directory of its own.
func (s *scenario) configFile(config string) string {
	s.t.Helper()
	path := filepath.Join(s.t.TempDir(), "config.yaml")
	must(s.t, os.WriteFile(path, []byte(config), 0o600))
	return path
}

func (s *scenario) exampleUserData(name string) string {
	s.t.Helper()
	data, err := os.ReadFile(filepath.Join(userDataExamples, name))
	must(s.t, err)
	return string(data)
}

// serveBinary serves nodeinit to the nodes, from the second request on, at a URL that a shell would make much of.
func (s *scenario) serveBinary() (url, sum string) {
	s.t.Helper()
	const query = `a='$(false)';b="${x}"&c={1,2}`
	path := s.binary()
	program, err := os.ReadFile(path)
	must(s.t, err)
	listener, err := s.cluster.Listen(net.JoinHostPort(lab.ControlPlaneIP, "0"))
	must(s.t, err)
	var requests atomic.Int32
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if requests.Add(1) == 1 || r.URL.RawQuery != query {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		http.ServeFile(w, r, path)
	})}
	go func() { _ = server.Serve(listener) }() // It ends at Close.
	s.t.Cleanup(func() { must(s.t, server.Close()) })
	return fmt.Sprintf("http://%s/nodeinit?%s", listener.Addr(), query), fmt.Sprintf("%x", sha256.Sum256(program))
}

func TestUserDataPassesTheSchema(t *testing.T) {
	s := newScenario(t)
	n := s.boot(withUserData(idleUserData))
	fetch := []string{"--binary-url", "https://files.example/nodeinit", "--sha256", strings.Repeat("0", 64)}
	n.awaitBoot()
	all := map[string]string{
		"no config": n.run(lab.BinaryPath, "cloud-init"),
		"literal":   s.userData(configText(awkwardText), fetch...),
		"base64":    s.userData("\ufeff"+configText(""), fetch...),
		"gzip":      s.userData(configText(strings.Repeat("# comment\n", 2000))),
		"kubeadm":   s.paste("kubeadm", configText(""), "user-data"),
	}
	entries, err := os.ReadDir(userDataExamples)
	must(t, err)
	for _, entry := range entries {
		if entry.Name() != "README.md" {
			all[entry.Name()] = s.exampleUserData(entry.Name())
		}
	}
	schema := func(userData string) lab.Result {
		n.writeFile("/root/user-data", userData)
		return n.exec("cloud-init", "schema", "--config-file", "/root/user-data")
	}
	for name, userData := range all {
		if result := schema(userData); result.Code != 0 || !strings.Contains(result.Stdout, "Valid schema") {
			t.Errorf("%s: got %+v", name, result)
		}
	}
	must(t, unless(schema("#cloud-config\nruncmd: 1\n").Code != 0, "cloud-init schema accepts anything"))
}

func TestGeneratedUserDataBootsANode(t *testing.T) {
	t.Parallel()
	// The parts before nodeinit's start kubelet, each in its own way.
	others := []lab.Part{
		{Type: "text/cloud-config", Body: lab.PlainUserData + "write_files: [{path: /etc/other, content: kept}]\n"},
		{Type: "text/x-shellscript", Name: "00-join", Body: "#!/bin/sh\nsystemctl start kubelet\n"},
	}
	for name, c := range map[string]struct {
		config string
		format string
	}{
		"literal":      {config: awkwardText + configText(awkwardText), format: "cloud-config"},
		"MIME, base64": {config: "\ufeff" + strings.ReplaceAll(configText("# café\n"+awkwardText), "\n", "\r\n"), format: "mime"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScenario(t)
			svc := s.service("cni", unready)
			url, sum := s.serveBinary()
			userData := s.userData(c.config, "--binary-url", url, "--sha256", sum, "--format", c.format)
			if c.format == "mime" {
				userData = lab.Multipart(userData, others...)
			}
			n := s.boot(withoutBinary, withUserData(userData))
			n.wantHeldThenReleased(svc)
			got := n.readFile(lab.ConfigPath)
			must(t, unless(got == c.config, "the config is %q, want %q", got, c.config))
			must(t, contains(n.unit("nodeinit", "ExecStart"), "--require-config"))
			if c.format == "mime" {
				must(t, contains(n.readFile("/etc/other"), "kept"))
				s.eventually("the other part's runcmd", func() error { return contains(n.unit("kubelet", "UnitFileState"), "enabled") })

				t.Log("the boot hook installs only once")
				n.run(lab.BinaryPath, "uninstall")
				n.reboot()
				n.awaitBoot()
				must(t, contains(n.unit("nodeinit", "LoadState"), "not-found"))
			}
		})
	}
}

func TestAWrongChecksumInstallsNothing(t *testing.T) {
	s := newScenario(t)
	url, sum := s.serveBinary()
	userData := s.userData(configText(""), "--binary-url", url, "--sha256", strings.Repeat("0", 64))
	n := s.boot(withoutBinary, waive("it joins without nodeinit", history.NoGap),
		withUserData(userData+"  - [systemctl, enable, --now, --no-block, kubelet]\n"))
	must(t, n.isOpen(n.wantReady()))
	left := n.run("find", "/usr/local/bin", "/etc/systemd", "-name", "*nodeinit*")
	must(t, unless(left == "", "the node has %s", left))
	s.eventually("the reason to be logged", func() error {
		logs := n.exec("sh", "-c", "cat /var/log/cloud-init-output.log; journalctl --quiet --unit 'cloud-*'")
		return contains(logs.Stdout, "got "+sum)
	})
}

func TestADownloadThatHangsDoesNotHoldUpTheJoin(t *testing.T) {
	s := newScenario(t)
	silent, err := s.cluster.Listen(lab.ControlPlaneIP + ":0")
	must(t, err)
	defer silent.Close()
	userData := s.userData(configText(""), "--format=mime", "--binary-url", "http://"+silent.Addr().String(), "--sha256", strings.Repeat("0", 64))
	n := s.boot(withoutBinary, onEKS(lab.EKS{}), withUserData(userData), waive("it joins without nodeinit", history.NoGap))
	must(t, n.isOpen(n.wantReady()))
	n.wantJournal("nodeinit-install", "cannot download nodeinit")
}

func TestTheBakedImageExample(t *testing.T) {
	s := newScenario(t)
	svc := s.service("cni", unready)
	n := s.boot(withUserData(idleUserData))
	n.awaitBoot()
	n.run(lab.BinaryPath, "install", "--require-config")
	n.writeFile(lab.UserDataPath, strings.ReplaceAll(s.exampleUserData("baked-image.yaml"), "kube-system/cilium", svc.ID()))
	n.run("cloud-init", "clean")
	must(t, n.PowerOff())
	n.powerOn()
	n.wantHeldThenReleased(svc)
	must(t, contains(n.readFile(lab.ConfigPath), svc.ID()))
}

func TestTheWarmPoolExample(t *testing.T) {
	s := newScenario(t)
	svc := s.service("cni", unready)
	userData := strings.NewReplacer("kube-system/cilium", svc.ID(), "registry.example/cilium:v1.18.2", svc.Image).Replace(s.exampleUserData("warm-pool.yaml"))
	n := s.boot(withUserData(userData+"  - [touch, /run/warm]\n"), withFile("/usr/local/bin/in-service", "#!/bin/sh\ntest -e /run/in-service\n"))
	wantWarming := func() {
		t.Helper()
		s.consistently("kubelet to stay off", 5*time.Second, func() error {
			nodes, err := s.cluster.Client.CoreV1().Nodes().List(s.ctx, metav1.ListOptions{LabelSelector: poolLabel + "=" + s.name})
			if err != nil {
				return err
			}
			return errors.Join(unless(len(nodes.Items) == 0, "it has registered"), unless(n.unit("kubelet", "ActiveState") == "inactive", "it has started"))
		})
	}
	s.eventually("the user data to end", func() error { return unless(n.exec("test", "-e", "/run/warm").Code == 0, "it has not") })
	must(t, contains(n.images(), svc.Image))
	pulls := len(n.pulls(svc.Image))
	wantWarming()

	t.Log("a boot is not yet the real start, and runs no user data")
	must(t, n.PowerOff())
	n.powerOn()
	n.awaitBoot()
	n.wantPull(svc.Image, api.PullPresent)
	wantWarming()
	n.run("test", "!", "-e", "/run/warm") // The user data has not run again.

	t.Log("the machine leaves the pool, and only then does the clock start")
	left := time.Now()
	n.run("touch", "/run/in-service")
	n.wantHeldThenReleased(svc)
	message := n.wantEvent("Released", "Released after").Message
	took, err := time.ParseDuration(regexp.MustCompile(`\d[\dms]*`).FindString(message))
	must(t, err)
	must(t, unless(took <= time.Since(left)+time.Second, "it left the pool %s ago, but: %s", time.Since(left), message))
	must(t, unless(len(n.pulls(svc.Image)) == pulls, "the image was pulled again"))
}
