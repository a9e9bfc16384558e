package e2e

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nodeinit/nodeinit/internal/cli/doctor"
	"github.com/nodeinit/nodeinit/internal/decision/startup"
	"github.com/nodeinit/nodeinit/test/lab"
	"github.com/nodeinit/nodeinit/test/lab/history"
	"github.com/nodeinit/nodeinit/test/lab/registry"
)

func TestVendorSettingsSurvive(t *testing.T) {
	t.Parallel()
	const dropIn = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
	inConfig := withKubeletConfig("registerWithTaints", []map[string]string{{"key": "from", "value": "config", "effect": "NoSchedule"}})
	inFolder := withFile("/etc/kubelet.d/10.conf", dropIn+"maxPods: 55\nregisterWithTaints: [{key: folder, effect: NoExecute}]\n")
	for name, c := range map[string]struct {
		options []nodeOption
		taints  string
	}{
		"config": {[]nodeOption{inConfig, expectVendorTaints("from:NoSchedule")}, "from=config:NoSchedule"},
		"folder": {[]nodeOption{inConfig, inFolder, withKubeletFlags("--config-dir=/etc/kubelet.d"), expectMaxPods(55), expectVendorTaints("folder:NoExecute")}, "folder:NoExecute"},
		"flag": {[]nodeOption{inConfig, inFolder, withKubeletFlags("--config-dir /etc/kubelet.d --max-pods 44 --register-with-taints=a=1:NoSchedule,b:PreferNoSchedule"),
			expectMaxPods(44), expectVendorTaints("a:NoSchedule", "b:PreferNoSchedule")}, "a=1:NoSchedule b:PreferNoSchedule"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScenario(t)
			svc := s.service("cni", unready)
			n := s.boot(c.options...)
			must(t, unless(capacity(n.wantHeld()) == startup.DefaultStartupMaxPods, "maxPods is not reduced"))
			svc.setReady(n, true)
			var taints []string
			for _, taint := range n.settledTaints() {
				taints = append(taints, taint.ToString())
			}
			added := n.readFile("/run/nodeinit/kubelet.env")
			must(t, unless(!strings.Contains(added, "--max-pods") && strings.Count(added, "--") == 3,
				"more than the taint and the two flags for parallel pulls outlasts the cap: %s", added))
			must(t, unless(strings.Join(slices.Sorted(slices.Values(taints)), " ") == c.taints, "the Node ends with %v", taints))
		})
	}
}

func TestKubeletStartsWithTheRegistryDown(t *testing.T) {
	s := newScenario(t)
	svc := s.service("cni")
	n := s.machine(withConfig("images: {pull: [" + svc.Image + "]}"))
	mend := s.registry(registry.Rule{Down: true})
	n.powerOn()
	n.wantHeld("cannot pull the image " + svc.Image)
	mend()
	n.wantReleased()
}

func TestKubeletStartsWithoutNodeinit(t *testing.T) {
	t.Parallel()
	for name, sabotage := range map[string]func(*node){
		"missing":  func(n *node) { n.run("rm", lab.BinaryPath) },
		"crashing": func(n *node) { n.writeFile(lab.BinaryPath, "#!/bin/sh\nkill -SEGV $$\n") },
		"hanging":  func(n *node) { n.writeFile(lab.BinaryPath, "#!/bin/sh\ntrap '' TERM\nexec sleep infinity\n") },
	} {
		t.Run(name, func(t *testing.T) {
			s := newScenario(t)
			s.service("cni", unready)
			n := s.boot()
			must(t, unless(capacity(n.wantHeld()) == startup.DefaultStartupMaxPods, "maxPods is not reduced"))
			n.run("systemctl", "stop", "nodeinit")
			sabotage(n)
			must(t, contains(n.readFile("/run/nodeinit/kubelet.env"), "--max-pods=16"))
			n.run("systemctl", "restart", "kubelet")
			n.wantCapacity(lab.VendorMaxPods)
		})
	}
}

func TestAUnitThatMayNotBeKubeletsStartsUntouched(t *testing.T) {
	t.Parallel()
	const arguments = " --config=" + lab.KubeletConfigPath + " --kubeconfig=/etc/kubernetes/kubelet.conf --bootstrap-kubeconfig=" + lab.BootstrapKubeconfigPath
	// As a container's client does, this starts kubelet elsewhere, and takes no flag of kubelet's to follow its log.
	const client = "#!/bin/sh\n[ $1 = run ] && exec systemd-run /usr/bin/kubelet" + arguments + " --node-labels=" + poolLabel + "=$POOL\n[ $# = 3 ] && exec sleep infinity\n"
	const script = "#!/bin/sh\nexec /usr/bin/kubelet --register-with-taints=dedicated:NoSchedule --node-labels=" + poolLabel + "=$POOL \"$@\"\n"
	for name, c := range map[string]struct{ lines, why string }{
		"in a container":  {"ExecStartPre=/opt/docker run\nExecStart=/opt/docker logs -f kubelet", `has "/opt/docker" where kubelet's binary should be`},
		"behind a script": {"ExecStart=/opt/kubelet" + arguments, "/opt/kubelet, which is a script"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScenario(t)
			n := s.boot(withUserData(idleUserData), waive("its unit gets no flag", history.NoGap), withFile("/opt/docker", client), withFile("/opt/kubelet", script),
				withFile(lab.KubeletUnitPath+".d/site.conf", "[Service]\nEnvironment=POOL="+s.name+"\nExecStart=\n"+c.lines+"\n"))
			n.awaitBoot()
			result := n.nodeinit("install")
			must(t, errors.Join(unless(result.Code == 1, "install ended with %d", result.Code), contains(result.Stderr, c.why)))

			t.Log("nor does it get any if nodeinit was there first")
			n.run("sh", "-c", `mv "$0" /root/ && nodeinit install --root / && mv /root/site.conf "$0"`, lab.KubeletUnitPath+".d/site.conf")
			n.run("sh", "-c", "systemctl daemon-reload && systemctl start kubelet")
			must(t, unless(!hasTaint(n.wantReady(), history.StartupKey), "it has the taint"))
			n.wantFinding("hook", doctor.Problem, c.why)
		})
	}
}

func TestUninstallOnAHeldNode(t *testing.T) {
	s := newScenario(t)
	s.service("cni", unready)
	crowd := s.crowd(2)
	n := s.boot(withUserData(idleUserData), waive("uninstall lets go", history.NoEarlyRelease))
	n.awaitBoot()
	unit := n.run("systemctl", "cat", "kubelet")
	n.run(lab.BinaryPath, "install", "--start")
	must(t, unless(capacity(n.wantHeld()) == startup.DefaultStartupMaxPods, "maxPods is not reduced"))

	pinned := func() string { return n.images(`labels."io.cri-containerd.pinned"==pinned`) }
	s.eventually("a pin", func() error { return contains(pinned(), s.name) })

	n.run(lab.BinaryPath, "uninstall")
	must(t, n.isOpen(n.object()))
	must(t, unless(!strings.Contains(pinned(), s.name), "the pins are %s", pinned()))
	left := s.kubectl("get", "node", n.Name, "-o", "jsonpath={.metadata.labels}{.metadata.annotations}{.status.conditions}")
	must(t, unless(!strings.Contains(strings.ToLower(left), "nodeinit"), "the Node still has %s", left))
	must(t, unless(n.run("systemctl", "cat", "kubelet") == unit, "kubelet's unit is not as it was"))
	must(t, unless(n.unit("nodeinit", "LoadState") == "not-found" && n.unit("nodeinit", "MainPID") == "0", "the service is still there"))
	crowd.wantRunning()
	n.run(lab.BinaryPath, "uninstall")
}

func TestAFailedUninstallChangesNothing(t *testing.T) {
	s := newScenario(t)
	n := s.boot(withConfig(`
deadline: {optional: 1s}
checks: [{name: absent, file: {path: /absent}, optional: true, whenFailing: taint, interval: 100ms}]`))
	n.wantReleased("Gave up on check absent")
	must(t, n.SetNetwork(false))
	result := n.nodeinit("uninstall", "--timeout", "2s")
	must(t, errors.Join(unless(result.Code == 1, "it exited with %d", result.Code), contains(result.Stderr, "stays installed")))
	must(t, n.SetNetwork(true))
	s.eventually("the service to be back", func() error { return contains(n.unit("nodeinit", "StatusText"), "Released after") })
	s.consistently("the check to stay set aside", 3*time.Second, func() error { return contains(n.nodeinit("status").Stdout, "Phase: Released") })
}
