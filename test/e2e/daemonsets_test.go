package e2e

import (
	"fmt"
	"regexp"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeinit/nodeinit/internal/cli/doctor"
	"github.com/nodeinit/nodeinit/test/lab"
	"github.com/nodeinit/nodeinit/test/lab/history"
)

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
	must(t, unless(advice != "", "plan gives no such advice"))
	late := s.boot(withConfig(fmt.Sprintf("daemonSets: {require: [%s], ignore: [%s], cordonWindow: never}\nchecks: [%s]", elsewhere.ID(), ignored.ID(), advice)))
	late.wantHeld("check elsewhere")
	late.recorder.Expect(elsewhere.ID())
	s.kubectl("label", "node", late.Name, "gpu=yes")
	late.wantReleased("services are healthy")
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
