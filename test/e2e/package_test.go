package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nodeinit/nodeinit/internal/decision/startup"
	"github.com/nodeinit/nodeinit/test/lab"
	"github.com/nodeinit/nodeinit/test/lab/history"
)

const (
	debPath        = "/root/nodeinit.deb"
	packagedBinary = "/usr/bin/nodeinit"
)

// withDeb puts the .deb on the disk, in place of the binary. The Makefile builds it beforehand, as the user.
func withDeb(t *testing.T) nodeOption {
	t.Helper()
	path := os.Getenv("NODEINIT_DEB")
	if path == "" {
		binary, err := needLab(t).Binary()
		must(t, err)
		path = filepath.Join(t.TempDir(), "nodeinit.deb")
		dist := exec.CommandContext(t.Context(), "go", "run", "./tools/dist", "-deb-of", binary, "-o", path)
		dist.Dir, dist.Stderr = "../..", t.Output()
		must(t, dist.Run())
	}
	deb, err := os.ReadFile(path)
	must(t, err)
	return func(spec *nodeSpec) { spec.WithoutBinary, spec.Files[debPath] = true, lab.File{Content: string(deb)} }
}

// removePackage requires that nothing of nodeinit is left, on the Node or on the host.
func (n *node) removePackage() {
	t := n.s.t
	t.Helper()
	n.run("dpkg", "--remove", "nodeinit")
	must(t, n.isOpen(n.object()))
	left := n.s.kubectl("get", "node", n.Name, "-o", "jsonpath={.metadata.labels}{.metadata.annotations}{.status.conditions}")
	left += n.run("systemctl", "cat", "kubelet") + n.run("find", "/etc", "/usr/bin", "/usr/share", "/var/lib/dpkg", "-iname", "*nodeinit*")
	left += n.run("find", "/var/lib", "-maxdepth", "1")
	must(t, unless(!strings.Contains(strings.ToLower(left), "nodeinit"), "something is left: %s", left))
	must(t, unless(n.unit("nodeinit", "LoadState") == "not-found" && n.unit("nodeinit", "MainPID") == "0", "the service is still there"))
}

func TestPackageInstallsUpgradesAndGoes(t *testing.T) {
	// The space must get through the upgrade too.
	const config = "/etc/our site.yaml"
	s := newScenario(t)
	svc, crowd := s.service("cni", unready), s.crowd(3)
	n := s.boot(withDeb(t), withUserData(idleUserData), withFile(config, configText("maxPods: {startup: 7}")))
	n.awaitBoot()

	must(t, contains(n.run("dpkg", "--install", debPath), "nodeinit install --start"))
	must(t, unless(n.unit("nodeinit", "LoadState") == "not-found", "the package has enabled the service"))
	n.run("nodeinit", "install", "--start", "--config", config, "--require-config")
	must(t, unless(capacity(n.wantHeld(svc.ID())) == 7, "the config's cap is not in force"))
	crowd.wantPending()
	svc.setReady(n, true)
	n.wantReleased()
	crowd.wantRunning()

	// To dpkg and to the scripts, installing the same version again is an upgrade.
	kubelet, old := n.unit("kubelet", "MainPID"), n.unit("nodeinit", "MainPID")
	n.run("dpkg", "--install", debPath)
	s.eventually("the new nodeinit", func() error {
		pid := n.unit("nodeinit", "MainPID")
		return unless(pid != old && n.exec("test", "/proc/"+pid+"/exe", "-ef", packagedBinary).Code == 0 &&
			n.unit("nodeinit", "ActiveState") == "active", "its process is %s", pid)
	})
	must(t, contains(n.readFile("/proc/"+n.unit("nodeinit", "MainPID")+"/cmdline"), "\x00--config\x00"+config+"\x00--require-config\x00"))
	n.run("timeout", "120", "nodeinit", "status", "--watch")
	n.wantReleased()
	must(t, unless(n.unit("kubelet", "MainPID") == kubelet, "the upgrade has restarted kubelet"))

	n.removePackage()
	must(t, unless(n.unit("kubelet", "MainPID") == kubelet, "the removal has restarted kubelet"))
}

func TestPackageRemovalFreesAHeldNode(t *testing.T) {
	s := newScenario(t)
	s.service("cni", unready)
	crowd := s.crowd(2)
	n := s.boot(withDeb(t), waive("the removal lets go", history.NoEarlyRelease),
		withUserData("#cloud-config\nruncmd:\n  - [dpkg, --install, "+debPath+"]\n  - [nodeinit, install, --start]\n"))
	must(t, unless(capacity(n.wantHeld()) == startup.DefaultStartupMaxPods, "maxPods is not reduced"))
	n.awaitBoot()
	n.removePackage()
	crowd.wantRunning()
}
