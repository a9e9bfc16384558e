package e2e

import (
	"errors"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeinit/nodeinit/internal/cli/doctor"
	"github.com/nodeinit/nodeinit/test/lab"
	"github.com/nodeinit/nodeinit/test/lab/history"
)

func TestAForgottenFleetOverrideEnds(t *testing.T) {
	s := newScenario(t, ownCluster)
	svc := s.service("cni", unready)
	annotate := func(text string) { s.kubectl("--namespace=kube-system", "annotate", "daemonset", "nodeinit", text) }
	annotate("nodeinit/override=release")
	t.Log("two hours pass")
	daemonSets := s.cluster.Client.AppsV1().DaemonSets("kube-system")
	s.eventually("the record of the annotation to be aged", func() error {
		ds, err := daemonSets.Get(s.ctx, "nodeinit", metav1.GetOptions{})
		must(t, err)
		for i := range ds.ManagedFields {
			ds.ManagedFields[i].Time = new(metav1.NewTime(time.Now().Add(-2 * time.Hour)))
		}
		ds.Labels["aged"] = "true" // The API server drops a change to those times alone.
		_, err = daemonSets.Update(s.ctx, ds, metav1.UpdateOptions{})
		return err
	})
	n := s.boot()
	n.wantWarning("OverrideIgnored", "it ended at")
	n.wantHeld(svc.ID())
	n.wantFinding("override", doctor.Warning, "it ended at", "nodeinit/override-")
	s.fromLaptop(0, "doctor", "1 of 1 are held or degraded")

	annotate("nodeinit/override-until=" + time.Now().Add(24*time.Hour).Format(time.RFC3339))
	n.wantFinding("override", doctor.Warning, "releases every node")
	n.recorder.Waive(history.NoEarlyRelease, "the override names a later end")
	n.run("systemctl", "restart", "nodeinit") // It lists the DaemonSets at once.
	n.wantReleased("by the override on DaemonSet", "without waiting for")

	t.Log("release --all replaces it, and removes it")
	s.fromLaptop(0, "release --all --for 30m", "each node that boots is released")
	s.fromLaptop(0, "doctor", "releases every node", "until "+time.Now().Add(29*time.Minute).UTC().Format("2006-"))
	s.fromLaptop(0, "release --all --for 0", "is removed")
	s.fromLaptop(0, "doctor", "DaemonSet kube-system/nodeinit has none")
}

func TestAReleaseThatCannotWorkSaysSo(t *testing.T) {
	s := newScenario(t, withoutManifests)
	// Only a taint of kubelet's own holds a node in such a cluster.
	n := s.boot(withKubeletFlags("--register-with-taints=" + history.StartupKey + ":NoSchedule"))
	n.wantHeld()
	refused := func(cause string) string {
		t.Helper()
		result := n.nodeinit("release")
		must(t, errors.Join(unless(result.Code == 1 && result.Stdout == "", "got %+v", result), contains(result.Stderr, cause)))
		return result.Stderr
	}
	refused("manifests are not in the cluster")

	s.kubectl("--namespace=kube-system", "create", "quota", "none", "--hard=pods=0")
	must(t, s.cluster.ApplyManifests(s.ctx))
	advice := refused("ResourceQuota")
	must(t, unless(!strings.Contains(advice, "nodeinit manifests"), "it advises: %s", advice))
	n.wantHeld("ResourceQuota", "kubectl taint node")
	s.kubectl(strings.Fields(regexp.MustCompile(`taint node .*`).FindString(advice))...)
	n.wantOpen()
}

func TestADryRunUnderObserve(t *testing.T) {
	s := newScenario(t)
	n := s.boot(withUserData(idleUserData), withFileCheck("drain", "mode: observe"))
	n.awaitBoot()
	out := n.run(lab.BinaryPath, "run", "--dry-run")
	must(t, errors.Join(contains(out, "run check ok, and report when", "only observe"), unless(!strings.Contains(out, "release the node"), "it says: %s", out)))
}

func TestAnInterruptedUninstall(t *testing.T) {
	s := newScenario(t)
	svc := s.service("cni", unready)
	var refusing atomic.Bool
	n := s.boot(s.withAPIFront(func(c call) {
		if refusing.Load() && c.step == "PATCH taints" {
			c.refuse(500)
			return
		}
		c.pass()
	}), withConfig("maxPods: {startup: none}"))
	svc.wantReady(n, false)
	refusing.Store(true)
	uninstall := n.start(lab.BinaryPath, "uninstall", "--timeout", "3m")
	n.wantHeld("is being uninstalled", "run nodeinit uninstall again")
	must(t, uninstall.Signal(syscall.SIGKILL))
	uninstall.Wait()
	n.wantStatus("nodeinit is not running", "from nodeinit uninstall")

	n.run("systemctl", "start", "nodeinit")
	n.wantHeld(svc.ID())
	refusing.Store(false)
	svc.setReady(n, true)
	n.wantReleased("services are healthy")
}
