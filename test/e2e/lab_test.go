package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/test/lab"
	"github.com/nodeinit/nodeinit/test/lab/history"
	"github.com/nodeinit/nodeinit/test/lab/machine"
	"github.com/nodeinit/nodeinit/test/lab/registry"
)

// These tests are of the lab itself, and run without nodeinit.

var ungated = waive("nothing gates this node", history.NoGap, history.NoEarlyRelease)

// gatedByHand registers the node as nodeinit would.
func gatedByHand(spec *nodeSpec) {
	withKubeletFlags("--max-pods=8 --register-with-taints=" + history.StartupKey + ":NoSchedule,example.com/theirs:PreferNoSchedule")(spec)
}

func TestLabPassesAGoodRelease(t *testing.T) {
	s := newScenario(t, withoutNodeinit)
	cni := s.service("cni", unready, withInitContainer)
	others := s.services(2)
	crowd := s.crowd(5, func(pod *corev1.PodSpec) { pod.HostNetwork = false })
	n := s.boot(gatedByHand, expectVendorTaints("example.com/theirs:PreferNoSchedule"))

	cni.wantReady(n, false)
	crowd.wantPending()
	cni.setReady(n, true)
	for _, svc := range append(others, cni) {
		svc.wantReady(n, true)
	}
	n.writeFile(lab.KubeletEnvPath, "")
	n.run("systemctl", "restart", "kubelet")
	n.wantNode("to be Ready at full capacity", func(object *corev1.Node) error {
		if capacity(object) != lab.VendorMaxPods {
			return fmt.Errorf("it has room for %d pods", capacity(object))
		}
		return hasCondition(object, corev1.NodeReady, corev1.ConditionTrue)
	})
	s.kubectl("taint", "node", n.Name, history.StartupKey+"-")
	n.wantOpen()
	crowd.wantRunning()
	n.wantEvent("Starting", "kubelet")
	cni.setReady(n, false)
	cni.wantReady(n, false)
}

func TestLabCatchesABadRelease(t *testing.T) {
	s := newScenario(t, withoutNodeinit)
	cni := s.service("cni", unready)
	n := s.boot(gatedByHand)
	cni.wantReady(n, false)
	n.update(func(object *corev1.Node) { object.Spec.Taints = nil })

	must(t, n.recorder.Sync(s.ctx))
	var broken []history.Promise
	for _, violation := range n.recorder.Violations() {
		broken = append(broken, violation.Promise)
		n.recorder.Waive(violation.Promise, "broken on purpose")
	}
	if want := []history.Promise{history.NoHarm, history.TaintGoesLast, history.NoEarlyRelease}; !slices.Equal(broken, want) {
		t.Errorf("the recorder found %v, want %v", broken, want)
	}
}

func TestLabNodeIsAMachine(t *testing.T) {
	s := newScenario(t, withoutNodeinit)
	n := s.boot(ungated, withFile("/usr/local/bin/hello", "#!/bin/sh\necho out; echo err >&2; exit 3\n"))
	first := n.wantReady().Status.NodeInfo

	if got, want := n.exec("hello"), (lab.Result{Stdout: "out\n", Stderr: "err\n", Code: 3}); got != want {
		t.Errorf("hello gave %+v, want %+v", got, want)
	}
	kubelet := "/proc/" + strings.TrimSpace(n.run("systemctl", "show", "--property=MainPID", "--value", "kubelet"))
	must(t, contains(n.readFile(kubelet+"/cmdline"), "--bootstrap-kubeconfig"))
	must(t, contains(n.readFile(kubelet+"/environ"), "INVOCATION_ID="))
	must(t, contains(n.run("findmnt", "--noheadings", "--output=OPTIONS", "/proc/sys"), "ro,"))
	must(t, contains(n.run("systemctl", "is-system-running", "--wait"), "running"))

	server := n.start("sh", "-c", `trap "exit 7" TERM; echo up; while sleep 0.1; do :; done`)
	s.eventually("the command to start", func() error { stdout, _ := server.Output(); return contains(stdout, "up") })
	must(t, server.Signal(syscall.SIGTERM))
	if code := server.Wait().Code; code != 7 {
		t.Errorf("after SIGTERM the command ended with %d, want 7", code)
	}

	disk, err := n.AttachDisk(s.ctx, "data", 32<<20)
	must(t, err)
	n.run("mount", disk, "/mnt")
	n.writeFile("/mnt/note", "kept")
	n.start("sleep", "infinity") // It must not keep the node from going off.

	n.reboot()
	second := n.object().Status.NodeInfo
	if second.BootID == first.BootID || second.MachineID != first.MachineID {
		t.Errorf("a reboot must change the boot id and keep the machine id: %+v became %+v", first, second)
	}
	var uptime float64
	_, err = fmt.Sscan(n.readFile("/proc/uptime"), &uptime)
	must(t, err)
	if since := time.Since(n.PoweredOn()); machine.HasOwnClock() && uptime > since.Seconds() {
		t.Errorf("the node has been up for %.1fs, but was powered on %s ago", uptime, since)
	}
	n.run("mount", disk, "/mnt")
	must(t, contains(n.readFile("/mnt/note"), "kept"))
	n.wantJournal("kubelet", "Successfully registered node", "Node was previously registered")

	n.start("systemctl", "poweroff")
	s.eventually("the node to turn itself off", func() error { return unless(!n.Running(), "it is on") })
}

func TestLabRegistry(t *testing.T) {
	s := newScenario(t, withoutNodeinit)
	n := s.boot(ungated)

	mend := s.registry(registry.Rule{Status: http.StatusTooManyRequests})
	svc := s.service("limited")
	s.eventually("a refused pull", func() error {
		refused := func(r registry.Request) bool { return r.Status == http.StatusTooManyRequests }
		return unless(slices.ContainsFunc(n.pulls(svc.Image), refused), "the requests are %v", n.pulls(""))
	})
	mend()
	svc.wantReady(n, true)
}

func TestLabOutlivesTheAPIServer(t *testing.T) {
	s := newScenario(t, withoutNodeinit, ownCluster)
	n := s.boot(ungated)
	n.wantReady()
	if !slices.ContainsFunc(n.requests("kubelet/"), func(r lab.AuditEvent) bool {
		return r.User.Username == "system:bootstrap:lablab" && r.Verb == "create" && r.Status.Code == http.StatusCreated
	}) {
		t.Errorf("the audit log does not show a join by bootstrap token: %v", n.requests(""))
	}

	s.cluster.StopAPIServer()
	if _, err := s.cluster.Client.Discovery().ServerVersion(); err == nil {
		t.Error("the stopped API server answers")
	}
	must(t, s.cluster.StartAPIServer(s.ctx))
	n.update(func(object *corev1.Node) { object.Labels[history.PhaseLabel] = "Later" })
	must(t, n.recorder.Sync(s.ctx))
	must(t, contains(fmt.Sprint(n.recorder.History().Timeline()), "phase: Later"))
}

func TestLabCommandsReachTheirOwnRun(t *testing.T) {
	s := newScenario(t, withoutNodeinit)
	filled, _, _ := strings.Cut(s.cluster.Dir(), "/runs/")
	entries, err := os.ReadDir(filled)
	must(t, err)
	command := func(cache string, args ...string) *exec.Cmd {
		cmd := exec.Command(filepath.Join(os.Getenv("NODEINIT_LAB_TOOLS"), "lab"), args...)
		cmd.Env = append(os.Environ(), "NODEINIT_LAB_CACHE="+cache)
		return cmd
	}
	caches := []string{filepath.Join(s.cluster.Dir(), "first-cache"), filepath.Join(s.cluster.Dir(), "second-cache")}
	for _, cache := range caches {
		must(t, os.MkdirAll(filepath.Join(cache, "runs"), 0o700))
		for _, entry := range entries {
			if entry.Name() != "runs" {
				must(t, os.Symlink(filepath.Join(filled, entry.Name()), filepath.Join(cache, entry.Name())))
			}
		}
		up := command(cache, "up", "-plain", "-nodes", "0")
		must(t, up.Start())
		t.Cleanup(func() { must(t, errors.Join(up.Process.Signal(syscall.SIGTERM), up.Wait())) })
		s.eventually("the cluster", func() error { return command(cache, "run", "true").Run() })
	}
	must(t, command(caches[0], "add", "-plain", "added").Run())
	must(t, command(caches[0], "exec", "added", "true").Run())
}
