package e2e

import (
	"debug/buildinfo"
	"os"
	"os/exec"
	"regexp"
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

// builtByMake reads the file that an environment variable names. The Makefile builds it beforehand, as the user.
func builtByMake(t *testing.T, variable string) string {
	t.Helper()
	path := os.Getenv(variable)
	must(t, unless(path != "", "%s is not set; run the tests with make test-e2e", variable))
	content, err := os.ReadFile(path)
	must(t, err)
	return string(content)
}

// withDeb puts the .deb that GoReleaser has made on the disk, in place of the binary.
func withDeb(t *testing.T) nodeOption {
	t.Helper()
	deb := builtByMake(t, "NODEINIT_DEB")
	return func(spec *nodeSpec) { spec.WithoutBinary, spec.Files[debPath] = true, lab.File{Content: deb} }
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

func TestABinaryFromGoInstallGatesANode(t *testing.T) {
	s := newScenario(t)
	program := builtByMake(t, "NODEINIT_GO_INSTALLED")
	svc, crowd := s.service("cni", unready), s.crowd(2)
	n := s.boot(func(spec *nodeSpec) {
		spec.WithoutBinary, spec.Files[lab.BinaryPath] = true, lab.File{Content: program, Mode: 0o755}
	})
	must(t, unless(capacity(n.wantHeld(svc.ID())) == startup.DefaultStartupMaxPods, "maxPods is not reduced"))
	crowd.wantPending()
	svc.setReady(n, true)
	n.wantReleased()
	crowd.wantRunning()

	version := strings.TrimSpace(strings.TrimPrefix(n.run(lab.BinaryPath, "--version"), "nodeinit version "))
	wantVersionOfItsCommit(t, program, version)
	status, _ := n.status()
	must(t, unless(status.Version == version, "the service reports the version %q, not %q", status.Version, version))
}

// wantVersionOfItsCommit requires that version is a tag or a pseudo-version of the commit that program was built from.
func wantVersionOfItsCommit(t *testing.T, program, version string) {
	t.Helper()
	info, err := buildinfo.Read(strings.NewReader(program))
	must(t, err)
	name := "refs/tags/" + version
	if pseudo := regexp.MustCompile(`^v.*\d{14}-([[:xdigit:]]{12})$`).FindStringSubmatch(version); pseudo != nil {
		name = pseudo[1]
	}
	git := exec.CommandContext(t.Context(), "git", "rev-parse", "--verify", name+"^{commit}")
	git.Stderr = t.Output()
	commit, err := git.Output()
	must(t, unless(err == nil, "the version %q names no commit: %v", version, err))
	must(t, contains(info.String(), "vcs.revision="+string(commit)))
}
