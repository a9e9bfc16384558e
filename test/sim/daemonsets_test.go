package sim

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeinit/nodeinit/test/lab/history"
)

func TestRequiredHoldsAndDiscoveredIsGivenUp(t *testing.T) {
	simulate(t, func(s *scenario) {
		cni, logs, crowd := s.service("cni", unready), s.service("logs", unready, notAwaited), s.crowd(2)
		runs := s.t.TempDir()
		n := s.boot(withConfig(fmt.Sprintf("daemonSets: {require: [%s]}\ndeadline: {optional: 5s, required: 10s, run: [mktemp, %q]}", cni.id(), filepath.Join(runs, "a $HOME.XXXXXX"))))
		n.wantEvent("GaveUp", logs.id())
		n.wantEvent("DeadlineExceeded", cni.id())
		n.wantHeld("Waiting since", "DaemonSet "+cni.id(), "has not passed its probe", "kubectl -n "+namespace+" logs")
		crowd.wantPending()
		n.restart()
		n.wantStillHeld(time.Minute)

		cni.setReady(n, true)
		n.wantReleased("Gave up on DaemonSet " + logs.id())
		crowd.wantRunning()
		files, err := os.ReadDir(runs)
		s.require(err == nil && len(files) == 1, "deadline.run has made %v: %v", files, err)
		s.must(contains(files[0].Name(), "a $HOME.")) // No shell has split or expanded it.
	})
}

func TestReleaseAtTheDeadline(t *testing.T) {
	simulate(t, func(s *scenario) {
		n := s.boot(withConfig("daemonSets: {require: [kube-system/absent]}\ndeadline: {required: 20s, then: release}"), waive("the deadline says so", history.NoEarlyRelease))
		n.wantHeld("kube-system/absent")
		n.wantStillHeld(10 * time.Second)
		n.wantReleased("at the deadline of 20s, without waiting for", "DaemonSet kube-system/absent")
	})
}

func TestEverythingMustPassTogether(t *testing.T) {
	simulate(t, func(s *scenario) {
		a, b := s.service("a"), s.service("b", unready)
		n := s.boot(withConfig("stableFor: 3s"))
		a.wantReady(n, true)
		a.setReady(n, false)
		a.wantReady(n, false)
		b.setReady(n, true)
		n.wantStillHeld(time.Minute)
		a.setReady(n, true)
		n.wantStillHeld(2 * time.Second)
		n.wantReleased()
	})
}

func TestAPodMustBeAvailable(t *testing.T) {
	simulate(t, func(s *scenario) {
		agent := s.service("agent", func(svc *service) { svc.Spec.MinReadySeconds = 30 })
		n := s.boot(withConfig("maxPods: {startup: none}"))
		agent.wantReady(n, true)
		n.wantStillHeld(29 * time.Second)
		n.wantReleased(healthy)
	})
}

func TestTheOptionalDeadlineWaitsForTheNetwork(t *testing.T) {
	simulate(t, func(s *scenario) {
		s.service("csi", toleratingOnlyNodeinit)
		n := s.boot(withoutNetworkPlugin, withConfig("deadline: {optional: 30s}"))
		n.wantHeld("Node: not Ready")
		n.wantNoEvent("GaveUp", 2*time.Minute)
		s.locked(func() { n.noNetworkPlugin = false })
		n.wantReleased(healthy)
	})
}

// The crowd stands in for Cilium's operator, without which the agent writes no network config.
func TestANetworkThatNeedsADeploymentIsGivenUp(t *testing.T) {
	simulate(t, func(s *scenario) {
		agent := s.service("agent", unready, notAwaited)
		s.service("csi", notAwaited, toleratingOnlyNodeinit)
		operator := s.crowd(1, func(pod *corev1.Pod) { pod.Spec.Tolerations = tolerating(corev1.TaintNodeNotReady) })
		n := s.boot(withoutNetworkPlugin, withConfig("deadline: {optional: 5s}"), waive("the Node's Ready is given up", history.NoEarlyRelease))
		n.wantReleased("Gave up on Node, DaemonSet " + agent.id())
		operator.wantRunning()
	})
}

// The DaemonSet gets no pod without a window, so only a list can tell of it.
func TestADaemonSetThatIsNewerThanTheList(t *testing.T) {
	simulate(t, func(s *scenario) {
		gate := s.service("gate", unready)
		n := s.boot()
		gate.wantReady(n, false)
		driver := s.service("driver", unready, intolerant)
		n.wantStillHeld(4 * time.Second)
		gate.setReady(n, true)
		n.wantHeld(driver.id(), "has not passed its probe")
		driver.setReady(n, true)
		n.wantReleased(healthy)
	})
}

func TestADeletedDaemonSetIsNoLongerAwaited(t *testing.T) {
	simulate(t, func(s *scenario) {
		gone := s.service("gone", unready, notAwaited)
		n := s.boot()
		pod := gone.wantReady(n, false)
		s.api.Delete(gone.DaemonSet)
		s.api.Delete(pod)
		n.wantReleased(healthy)
		s.require(time.Since(s.began) < 30*time.Second, "it has waited for the next periodic list")
	})
}

func TestOtherToolsStartupTaints(t *testing.T) {
	simulateEach(t, map[string]string{"Cluster API": "node.cluster.x-k8s.io/uninitialized", "unknown": "example.com/node-initializing"}, func(s *scenario, key string) {
		logs, labelled := s.service("logs", unready, toleratingOnlyNodeinit), s.service("labelled", unready, selecting("role", "worker"))
		n := s.boot(withTaint(key, corev1.TaintEffectNoSchedule))
		n.wantHeld("taint "+key, logs.id())
		n.wantPull(logs.pod().Containers[0].Image)
		logs.setReady(n, true)
		n.update(func(object *corev1.Node) { object.Labels["role"] = "worker" })
		n.removeTaint(key)
		logs.wantReady(n, true)
		n.wantHeld(labelled.id())
		labelled.setReady(n, true)
		n.wantReleased(healthy)
	})
}

func TestTolerationWarningsHideNoOther(t *testing.T) {
	simulate(t, func(s *scenario) {
		for i := range 11 {
			s.service(fmt.Sprint("svc-", i), intolerant, notAwaited, refused)
		}
		late := s.service("late", unready, notAwaited)
		n := s.boot(withConfig(noWindow + "deadline: {optional: 3s}"))
		n.wantWarning("GaveUp", late.id())
		n.wantReleased("Gave up on DaemonSet "+late.id(), namespace+"/svc-9")
	})
}

func TestPodsThatAreMissingAreExplained(t *testing.T) {
	simulate(t, func(s *scenario) {
		uncreated, huge := s.service("uncreated", refused), s.service("huge", unschedulable)
		n := s.boot(withConfig("deadline: {optional: 10m}"))
		n.wantHeld(uncreated.id()+": has no pod on this node: not created, as far as", huge.id()+": has no pod on this node: created, but not scheduled")
	})
}

func TestTheFirstNodeOfACluster(t *testing.T) {
	simulate(t, func(s *scenario) {
		needsOperator := s.service("agent", unready)
		needsSecret := s.service("mesh", func(svc *service) {
			svc.pod().Volumes = []corev1.Volume{{Name: "tls", VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: "tls"}}}}
			svc.pod().Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "tls", MountPath: "/tls"}}
		})
		n := s.boot(withConfig(fmt.Sprintf("daemonSets: {require: [%s, %s]}", needsOperator.id(), needsSecret.id())))
		n.wantHeld("has not passed its probe; it is Ready on no node, so this may be the cluster's first",
			"waiting for Secret "+namespace+"/tls, which does not exist", "kubectl annotate node "+n.name+" nodeinit/override=release")
		s.must(s.api.Create(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "tls"}}))
		needsOperator.setReady(n, true)
		n.wantReleased(healthy)
	})
}
