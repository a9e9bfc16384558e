package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/cli/fleet"
	"github.com/nodeinit/nodeinit/internal/decision/scheduling"
	"github.com/nodeinit/nodeinit/test/lab"
	"github.com/nodeinit/nodeinit/test/lab/registry"
)

func running(image string) func(*corev1.PodSpec) {
	return func(spec *corev1.PodSpec) { spec.Containers[0].Image = image }
}

func (c *crowd) wantUnschedulable() {
	c.s.t.Helper()
	c.s.eventually("the scheduler's verdict", func() error {
		return c.all("unschedulable", func(pod *corev1.Pod) bool { _, waits := scheduling.NewPendingPods(pod); return waits })
	})
}

func TestABoundPodsLayersAreDownloadedAndItsSecretOpensNoImage(t *testing.T) {
	const size = 9 << 20
	s := newScenario(t)
	private, sidecar := s.image("private", size), s.image("sidecar", size)
	for _, name := range []string{"private", "sidecar"} {
		s.registry(registry.Rule{Repository: name, Username: name, Password: "hunter2-" + name, BytesPerSecond: 8 << 20})
	}
	s.pullSecret("private")
	// A volume that does not exist keeps kubelet from its own pulls.
	owner := s.crowd(1, running(private), func(spec *corev1.PodSpec) {
		spec.ImagePullSecrets = []corev1.LocalObjectReference{{Name: "private"}, {Name: "sidecar"}}
		spec.InitContainers = []corev1.Container{{Name: "sidecar", Image: sidecar, RestartPolicy: new(corev1.ContainerRestartPolicyAlways)}}
		spec.Volumes = []corev1.Volume{{Name: "late", VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: "late"}}}}
		spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "late", MountPath: "/late"}}
	})
	n := s.boot()
	n.wantReleased()
	// To nodeinit, a Secret that comes late is like one that the Node authorizer has yet to permit.
	n.wantPull(sidecar, api.PullQueued, "cannot use the pull secret "+s.name+"/sidecar")
	s.pullSecret("sidecar")
	for _, image := range []string{private, sidecar} {
		got := n.wantPull(image, api.Pulled)
		must(t, unless(got.LayersOnly && got.Reason == api.ForBoundPod && got.Used && !strings.Contains(n.images(), image), "got %+v", got))
	}
	must(t, contains(n.readFile("/run/nodeinit/kubelet.env"), "--serialize-image-pulls=false"))

	t.Log("another pod cannot run the image")
	for policy, reason := range map[corev1.PullPolicy]string{corev1.PullNever: "ErrImageNeverPull", corev1.PullIfNotPresent: "no basic auth credentials"} {
		thief := s.crowd(1, running(private), func(spec *corev1.PodSpec) { spec.Containers[0].ImagePullPolicy = policy })
		s.eventually("kubelet's refusal", func() error {
			return contains(s.kubectl("get", "pods", "-o", "yaml", "--selector", thief.selector()), reason)
		})
		s.kubectl("delete", "replicaset", thief.Name)
	}

	t.Log("kubelet's own pull finds the layers")
	downloaded := n.received(private, sidecar)
	s.kubectl("create", "secret", "generic", "late")
	owner.wantRunning()
	more := n.received(private, sidecar) - downloaded
	must(t, unless(downloaded >= 2*size && more < 4<<10, "nodeinit received %d bytes for two layers of %d, and kubelet %d more", downloaded, size, more))
	n.wantNoLeftovers()
}

func TestPendingPodsImagesArePulledWhileTheNodeIsHeld(t *testing.T) {
	s := newScenario(t, ownCluster)
	svc := s.service("cni", unready)
	app, gpu, elsewhere, tooLarge := s.image("app", 0), s.image("gpu", 0), s.image("elsewhere", 0), s.image("large", 30<<20)
	missing := lab.RegistryHost + "/missing:1"
	wanted := s.crowd(3, running(app))
	for _, c := range []*crowd{
		wanted, s.crowd(1, running(tooLarge)), s.crowd(1, running(missing)),
		s.crowd(1, running(elsewhere), func(spec *corev1.PodSpec) { spec.NodeSelector = map[string]string{poolLabel: "other"} }),
		s.crowd(2, running(gpu), func(spec *corev1.PodSpec) {
			spec.Containers[0].Resources.Limits = corev1.ResourceList{"nvidia.com/gpu": resource.MustParse("1")}
		}),
	} {
		c.wantUnschedulable()
	}
	lists := func() []lab.AuditEvent {
		events, err := s.cluster.Audit(lab.AuditFilter{UserAgent: "nodeinit/"})
		must(t, err)
		return slices.DeleteFunc(events, func(e lab.AuditEvent) bool { return !strings.Contains(e.RequestURI, "status.phase") })
	}

	t.Log("by default, and with pendingPods: never, a node does not ask")
	must(t, contains(s.nodeinit("doctor"), "nodes do not list them"))
	plain := s.boot()
	svc.wantReady(plain, false)
	s.manifests("--apply", "--pending-pods")
	must(t, errors.Join(plain.Remove(), contains(s.nodeinit("doctor"), "a held node may list them")))
	s.kubectl("delete", "node", plain.Name)
	unwilling := s.boot(withConfig("images: {pendingPods: never}"))
	svc.wantReady(unwilling, false)
	s.consistently("no list", time.Second, func() error { return unless(len(lists()) == 0, "there is %+v", lists()) })

	n := s.boot(withConfig("images: {pendingLimit: {size: 20Mi}}"))
	first, second := n.wantPull(app, api.Pulled), n.wantPull(gpu, api.Pulled)
	must(t, unless(first.Reason == api.ForPendingPod && !first.Used && !first.Finished.After(second.Started), "got %+v and %+v", first, second))
	n.wantPull(tooLarge, api.PullFailed, "images.pendingLimit.size")
	n.wantPull(missing, api.PullFailed, "not found")
	must(t, errors.Join(
		unless(len(n.pulls(elsewhere)) == 0 && n.received(tooLarge) < 1<<20, "it has pulled too much"),
		unless(!strings.Contains(n.pinned(), app), "a guess is pinned"),
		contains(n.nodeinit("status").Stdout, app+" (for a pending pod, not used yet)"),
		contains(lists()[0].RequestURI, "resourceVersion=0"),
		unless(!strings.Contains(n.run("journalctl", "--unit=nodeinit"), app), "the journal names a pod's image"),
	))

	svc.setReady(n, true)
	n.wantReleased("services are healthy")
	wanted.wantRunning()
	s.eventually("the image's use", func() error { return contains(n.nodeinit("status").Stdout, app+" (for a pending pod, used)") })
	s.eventually("the boot's times", func() error {
		var times fleet.BootTimes
		must(t, json.Unmarshal([]byte(s.nodeinit("nodes", "--boot-times", "-o", "json")), &times))
		first := times.FirstWorkloads[0]
		return unless(first.Name == "with nodeinit" && first.Count == 1 && first.Max > 0 && first.StartedEarly == 0, "they are %+v", times.FirstWorkloads)
	})

	t.Log("the grant can be taken back, and doctor names a DaemonSet that shows the same already")
	s.manifests("--apply", "--pending-pods=false")
	s.kubectl("create", "clusterrolebinding", "logs", "--clusterrole=view", "--serviceaccount="+s.name+":default")
	logs := lab.Service{Namespace: s.name, Name: "logs", Image: lab.AppImage, Port: 9999}.DaemonSet()
	logs.Spec.Template.Spec.AutomountServiceAccountToken = nil
	_, err := s.cluster.Client.AppsV1().DaemonSets(s.name).Create(s.ctx, logs, metav1.CreateOptions{})
	must(t, err)
	s.eventually("doctor", func() error {
		out, _ := s.cluster.Nodeinit(s.ctx, "doctor") // A node is held.
		return contains(out, "nodes do not list them", "DaemonSet "+s.name+"/logs can already list")
	})
}

func TestPlanListsANamespacesWorkloads(t *testing.T) {
	s := newScenario(t)
	s.apply(fmt.Sprintf(`apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: %s}
spec:
  replicas: 0
  selector: {matchLabels: {app: web}}
  template: {metadata: {labels: {app: web}}, spec: {nodeSelector: {pool: web}, containers: [{name: main, image: "r.example/web:1"}]}}
`, s.name))
	must(t, contains(s.nodeinit("plan", "--workloads-in", s.name, "-o", "config"), "{image: 'r.example/web:1', nodeSelector: {pool: web}}"))
}
