package e2e

import (
	"fmt"
	"os"
	"path"
	"regexp"
	"slices"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/cli/doctor"
	"github.com/nodeinit/nodeinit/test/lab"
	"github.com/nodeinit/nodeinit/test/lab/history"
)

func TestRequiredHoldsAndDiscoveredIsGivenUp(t *testing.T) {
	s := newScenario(t)
	cni, logs := s.service("cni", unready), s.service("logs", unready, notAwaited)
	crowd := s.crowd(2)
	n := s.boot(withConfig(fmt.Sprintf(`
daemonSets: {require: [%s]}
deadline: {optional: 5s, required: 10s, run: [mktemp, "/run/deadline $HOME.XXX"]}`, cni.ID())))

	n.wantEvent("GaveUp", logs.ID())
	n.wantEvent("DeadlineExceeded", cni.ID())
	n.wantHeld("Waiting since", "DaemonSet "+cni.ID(), "has not passed its probe", "kubectl -n "+s.name+" logs")
	crowd.wantPending()
	n.run("systemctl", "restart", "nodeinit")

	cni.setReady(n, true)
	n.wantReleased("Gave up on DaemonSet " + logs.ID())
	crowd.wantRunning()
	ran := n.run("find", "/run", "-maxdepth", "1", "-name", "deadline $HOME.*", "-printf", "x")
	must(t, unless(ran == "x", "deadline.run ran %d times", len(ran)))
}

func TestReleaseAtTheDeadline(t *testing.T) {
	s := newScenario(t)
	n := s.boot(withConfig("daemonSets: {require: [kube-system/absent]}\ndeadline: {required: 20s, then: release}"),
		waive("the deadline says so", history.NoEarlyRelease))
	n.wantReleased("at the deadline of 20s, without waiting for", "DaemonSet kube-system/absent")
}

func TestDaemonSetsThatAreNotWaitedFor(t *testing.T) {
	s := newScenario(t)
	s.service("cni")
	fluentd := s.service("fluentd", intolerant, unready, notAwaited)
	ignored := s.service("ignored", unready, notAwaited)
	elsewhere := s.service("elsewhere", notAwaited, selecting("gpu", "yes"))
	n := s.boot(withConfig(fmt.Sprintf("daemonSets: {require: [%s], ignore: [%s], cordonWindow: never}\ndeadline: {optional: 10m}", elsewhere.ID(), ignored.ID())))
	n.wantEvent("DaemonSetNotTolerant", fluentd.ID(), "daemonSets.cordonWindow is never", "{key: "+history.StartupKey+", operator: Exists}")
	released := n.wantReleased("do not tolerate the taint: "+fluentd.ID(), "Skipped, as they are required but do not target this node: "+elsewhere.ID())
	must(t, unless(hasCondition(released, history.Condition, corev1.ConditionTrue, "healthy") != nil, "it is called healthy"))
	n.wantWarning("Released", fluentd.ID(), elsewhere.ID())
	n.wantWarning("DaemonSetSkipped", elsewhere.ID(), "needs gpu=yes")

	t.Log("plan says how to wait for a label that comes late, and that works")
	advice := regexp.MustCompile(`\{name: elsewhere, .*\}\}`).FindString(n.nodeinit("plan", "--labels", poolLabel+"="+s.name).Stderr)
	late := s.boot(withConfig(fmt.Sprintf("daemonSets: {require: [%s], ignore: [%s], cordonWindow: never}\nchecks: [%s]", elsewhere.ID(), ignored.ID(), advice)))
	late.wantHeld("check elsewhere")
	late.recorder.Expect(elsewhere.ID())
	s.kubectl("label", "node", late.Name, "gpu=yes")
	late.wantReleased("services are healthy")
}

func TestEverythingMustPassTogether(t *testing.T) {
	s := newScenario(t)
	a, b := s.service("a"), s.service("b", unready)
	n := s.boot(withConfig("stableFor: 3s"))
	a.wantReady(n, true)
	a.setReady(n, false)
	a.wantReady(n, false)
	b.setReady(n, true)
	b.wantReady(n, true)
	n.wantStillHeld(4 * time.Second)
	a.setReady(n, true)
	n.wantReleased()
}

func TestTheOptionalDeadlineWaitsForTheNetwork(t *testing.T) {
	const path = "/etc/cni/net.d/lab.conflist"
	s := newScenario(t)
	network, err := os.ReadFile("../lab/node" + path)
	must(t, err)
	csi := s.service("csi", unready, toleratingOnlyNodeinit)
	n := s.boot(withFile(path, ""), withConfig("deadline: {optional: 30s}"))
	n.wantHeld("Node: not Ready")
	csi.setReady(n, true)
	n.wantNoEvent("GaveUp", 32*time.Second)
	n.writeFile(path, string(network))
	n.wantReleased("services are healthy")
}

// The test stands in for Cilium's operator, without which the agent writes no network config.
func TestANetworkThatNeedsADeploymentIsGivenUp(t *testing.T) {
	s := newScenario(t)
	agent := s.service("agent", unready, notAwaited)
	s.service("csi", notAwaited, toleratingOnlyNodeinit)
	operator := s.crowd(1, func(spec *corev1.PodSpec) {
		spec.Tolerations = []corev1.Toleration{{Key: corev1.TaintNodeNotReady, Operator: corev1.TolerationOpExists}}
	})
	n := s.boot(withFile("/etc/cni/net.d/lab.conflist", ""), withConfig("deadline: {optional: 5s}"), waive("the Node's Ready is given up", history.NoEarlyRelease))
	n.wantReleased("Gave up on Node, DaemonSet " + agent.ID())
	operator.wantRunning()
}

// The DaemonSet gets no pod without a window, so only a list can tell of it.
func TestADaemonSetThatIsNewerThanTheList(t *testing.T) {
	s := newScenario(t)
	gate := s.service("gate", unready)
	n := s.boot()
	gate.wantReady(n, false)
	driver := s.service("driver", unready, intolerant)
	n.wantStillHeld(4 * time.Second)
	gate.setReady(n, true)
	n.wantHeld(driver.ID(), "has not passed its probe")
	driver.setReady(n, true)
	n.wantReleased("services are healthy")
}

func TestOtherToolsStartupTaints(t *testing.T) {
	t.Parallel()
	for _, key := range []string{"node.cluster.x-k8s.io/uninitialized", "example.com/node-initializing"} {
		t.Run(path.Base(key), func(t *testing.T) {
			s := newScenario(t)
			logs, labelled := s.service("logs", unready, toleratingOnlyNodeinit), s.service("labelled", unready, selecting("role", "worker"))
			n := s.boot(withKubeletFlags("--register-with-taints=" + key + ":NoSchedule"))
			n.wantHeld("taint "+key, logs.ID())
			n.wantPull(logs.Image, api.Pulled)
			logs.setReady(n, true)
			n.update(func(object *corev1.Node) {
				object.Labels["role"] = "worker"
				object.Spec.Taints = slices.DeleteFunc(object.Spec.Taints, func(t corev1.Taint) bool { return t.Key == key })
			})
			logs.wantReady(n, true)
			n.wantHeld(labelled.ID())
			labelled.setReady(n, true)
			n.wantReleased("services are healthy")
		})
	}
}

func TestARuntimeClassForAnotherPool(t *testing.T) {
	s := newScenario(t)
	s.apply("{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: $NAMESPACE}, handler: runc, scheduling: {nodeSelector: {pool: sandboxed}}}")
	agent := s.service("agent", notAwaited, edited(func(ds *appsv1.DaemonSet) { ds.Spec.Template.Spec.RuntimeClassName = &s.name }))
	n := s.boot()
	n.wantReleased("services are healthy")
	must(t, unless(len(n.pulls(agent.Image)) == 0, "its image was pulled"))
	for _, source := range [][]string{nil, {"-f", "/all.yaml"}} {
		n.writeFile("/all.yaml", s.kubectl("get", "daemonset/agent", "runtimeclass/"+s.name, "-o", "yaml"))
		must(t, contains(n.nodeinit(append([]string{"plan", "--labels", poolLabel + "=" + s.name}, source...)...).Stdout, "needs pool=sandboxed"))
	}
}

func TestADeletedDaemonSetIsNoLongerAwaited(t *testing.T) {
	s := newScenario(t)
	svc := s.service("gone", unready, notAwaited)
	var calls tally
	n := s.boot(s.withAPIFront(func(c call) { calls.add(c); c.pass() }))
	svc.wantReady(n, false)
	s.kubectl("delete", "daemonset", svc.Name)
	n.wantReleased("services are healthy")
	// The lists that nothing asks for are at least 54 s apart.
	lists := calls.add(call{step: "GET daemonsets"})
	must(t, unless(len(lists) > 2 && lists[1].Sub(lists[0]) < 54*time.Second, "the DaemonSets were listed at %v", lists))
}

// The test stands in for OpenKruise's controller, which makes such a pod.
func TestADaemonSetOfAnotherAPIGroup(t *testing.T) {
	s := newScenario(t)
	svc := &service{s: s, awaited: true, Service: lab.Service{Namespace: s.name, Name: "edge-proxy", Image: lab.AppImage, Port: 9000, Unready: true}}
	n := s.boot(withConfig("daemonSets: {require: [" + svc.ID() + "]}"))
	n.expect(svc)
	n.wantHeld(svc.ID())
	template := svc.DaemonSet().Spec.Template
	pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	pod.Name, pod.Spec.NodeName = "edge-proxy-1", n.Name
	pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps.kruise.io/v1alpha1", Kind: "DaemonSet", Name: svc.Name, UID: "1", Controller: new(true)}}
	_, err := s.cluster.Client.CoreV1().Pods(s.name).Create(s.ctx, pod, metav1.CreateOptions{})
	must(t, err)
	n.wantHeld(svc.ID(), "has not passed its probe")
	svc.setReady(n, true)
	n.wantReleased("services are healthy")
	n.wantFinding("tolerations", doctor.OK)
}

func TestTolerationWarningsHideNoOther(t *testing.T) {
	s := newScenario(t)
	s.services(11, intolerant, notAwaited, edited(func(ds *appsv1.DaemonSet) {
		ds.Spec.Template.Spec.Containers[0].Image, ds.Spec.Template.Spec.ServiceAccountName = lab.AppImage, "absent" // So that none ever runs.
	}))
	late := s.service("late", unready, notAwaited)
	n := s.boot(withConfig(noWindow + "deadline: {optional: 3s}"))
	n.wantWarning("GaveUp", late.ID())
	n.wantReleased("Gave up on DaemonSet "+late.ID(), s.name+"/svc-9")
}
