package e2e

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeinit/nodeinit/internal/cli/doctor"
	"github.com/nodeinit/nodeinit/test/lab"
	"github.com/nodeinit/nodeinit/test/lab/history"
)

// wantHeldAtFullCapacity releases a node that must never reduce maxPods or restart kubelet, and must say why.
func (n *node) wantHeldAtFullCapacity(svc *service, why string) {
	t := n.s.t
	t.Helper()
	n.wantHeld(svc.ID())
	kubelet := n.unit("kubelet", "MainPID")
	svc.setReady(n, true)
	n.wantReleased("services are healthy")
	must(t, unless(slices.Equal(n.capacities(), []int{n.want.MaxPods}), "the capacities were %v", n.capacities()))
	must(t, unless(n.unit("kubelet", "MainPID") == kubelet, "kubelet was restarted"))
	n.wantStatus("maxPods is not reduced", why)
	n.wantFinding("maxPods", doctor.OK, why)
}

func TestMaxPodsIsNotReducedWhereThatHarms(t *testing.T) {
	t.Parallel()
	// Of kubelet 1.35 the lab has only the version, in a copy of its own.
	const kubelet135 = `#cloud-config
runcmd:
  - version=$(kubelet --version | cut -d' ' -f2) && rm /usr/bin/kubelet && LC_ALL=C sed "s/$version/v1.35.2/g" /opt/kubernetes/kubelet >/usr/bin/kubelet && chmod +x /usr/bin/kubelet
  - [nodeinit, install, --start]
`
	dropIn := func(text string) nodeOption { return withFile(lab.KubeletUnitPath+".d/site.conf", text) }
	for why, c := range map[string]struct {
		options []nodeOption
		plan    []string
	}{
		"EC2": {[]nodeOption{withKubeletConfig("providerID", "aws:///eu-west-1a/i-0123")}, []string{"plan"}},
		"1.35.0": {
			[]nodeOption{withUserData(kubelet135), withConfig("maxPods: {startup: 5, ramp: [8, 12]}")},
			[]string{"plan", "--kubelet-version=1.35.2"},
		},
		"ExecStartPre": {[]nodeOption{dropIn("[Service]\nExecStartPre=sh -c 'rm -rf /opt/cni/bin'\n")}, []string{"plan"}},
		"run setup.service again": {[]nodeOption{
			dropIn("[Unit]\nWants=setup.service\n"), withFile("/etc/systemd/system/setup.service", "[Service]\nType=oneshot\nExecStart=true\n"),
		}, []string{"plan"}},
	} {
		t.Run(why, func(t *testing.T) {
			s := newScenario(t)
			svc := s.service("cni", unready)
			n := s.boot(c.options...)
			n.wantHeldAtFullCapacity(svc, why)
			must(t, contains(n.nodeinit(c.plan...).Stdout, "maxPods is not reduced", why))
		})
	}
}

func TestADevicePluginOutlastsNoKubelet(t *testing.T) {
	s := newScenario(t)
	plugin := s.service("plugin", unready, edited(func(ds *appsv1.DaemonSet) {
		spec := &ds.Spec.Template.Spec
		spec.Volumes = append(spec.Volumes, corev1.Volume{Name: "plugins", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/var/lib/kubelet/device-plugins"}}})
	}))
	n := s.boot()
	plugin.wantReady(n, false)
	plugin.setReady(n, true)
	n.wantReleased("services are healthy")
	n.wantStatus("maxPods is not reduced", "device plugin")
	first := strings.Fields(n.run("pgrep", "--oldest", "--list-full", "--full", "^/usr/bin/kubelet|-gate="))
	must(t, unless(first[1] == "/usr/bin/kubelet", "the plugin is older than the running kubelet"))
}

// The test stands in for the driver. Kubelet really deletes the slices.
func TestResourceSlicesAreBackBeforeTheRelease(t *testing.T) {
	s := newScenario(t)
	if version, err := s.cluster.Client.Discovery().ServerVersion(); err == nil && version.Minor < "34" {
		t.Skip("DRA is off before Kubernetes 1.34")
	}
	svc := s.service("driver", unready)
	s.crowd(8)
	n := s.boot(withConfig("maxPods: {startup: 3, ramp: [5, 7]}"))
	svc.wantReady(n, false)
	publish := func(index int) {
		s.apply(fmt.Sprintf(`{apiVersion: resource.k8s.io/v1, kind: ResourceSlice, metadata: {name: $NAMESPACE-%d},
  spec: {driver: gpu.example.com, nodeName: %s, pool: {name: %[2]s, generation: 1, resourceSliceCount: 2}, devices: [{name: gpu-%[1]d}]}}`, index, n.Name))
	}
	publish(0)
	publish(1)
	svc.setReady(n, true)
	s.eventually("kubelet to delete the slices", func() error {
		return unless(s.kubectl("get", "resourceslices", "--field-selector", "spec.nodeName="+n.Name, "-o", "name") == "", "they are there")
	})
	n.wantHeld("DRA driver gpu.example.com")
	publish(0)
	n.wantStillHeld(7 * time.Second)
	publish(1)
	n.wantReleased("services are healthy")
	n.wantEvent("RampSkipped", "gpu.example.com")
	must(t, unless(slices.Equal(n.capacities(), []int{3, lab.VendorMaxPods}), "the capacities were %v", n.capacities()))
}

// The API server is slow, so nodeinit must restore maxPods before it knows of the Node, and before a real kubelet rejects a pod.
func TestANewMachineUnderASurvivingNode(t *testing.T) {
	s := newScenario(t)
	svc := s.service("cni", unready)
	old := s.boot(withConfig("checks: [{name: old, file: {path: /}, condition: OldCheck}]"))
	svc.setReady(old, true)
	old.wantReleased()
	must(t, old.Remove())
	// From here on, the new machine's recorder judges the Node.
	old.judge()
	for i := range 40 {
		// Kubelet admits a pod before it finds that a volume is missing, and that spares 40 sandboxes.
		_, err := s.cluster.Client.CoreV1().Pods(s.name).Create(s.ctx, &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("bare-", i), Labels: map[string]string{"bare": "true"}},
			Spec: corev1.PodSpec{
				NodeName: old.Name, Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
				Containers: []corev1.Container{{Name: "main", Image: lab.AppImage, VolumeMounts: []corev1.VolumeMount{{Name: "a", MountPath: "/a"}}}},
				Volumes:    []corev1.Volume{{Name: "a", VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: "absent"}}}},
			},
		}, metav1.CreateOptions{})
		must(t, err)
	}

	var quick atomic.Bool
	n := s.boot(withName(old.Name), waive("the Node exists already", history.NoGap), s.withAPIFront(func(c call) {
		if !quick.Load() {
			time.Sleep(5 * time.Second)
		}
		c.pass()
	}))
	s.eventually("kubelet to admit every pod", func() error {
		pods, err := s.pods(metav1.ListOptions{LabelSelector: "bare"})
		for _, pod := range pods {
			must(t, unless(pod.Status.Phase != corev1.PodFailed, "%s was rejected: %s", pod.Name, pod.Status.Message))
			err = cmp.Or(err, unless(pod.Status.StartTime != nil, "%s has not been", pod.Name))
		}
		return err
	})
	quick.Store(true)
	n.wantStatusTaint(svc.ID(), "has not passed its probe")
	n.wantNode("to have full capacity and no old condition", func(object *corev1.Node) error {
		inherited := slices.ContainsFunc(object.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == "OldCheck" })
		return errors.Join(unless(capacity(object) == lab.VendorMaxPods, "it has room for %d pods", capacity(object)), unless(!inherited, "it has OldCheck"))
	})
	n.wantStatus("maxPods is not reduced", "a Node of this name")
	n.wantFinding("maxPods", doctor.OK, "a Node of this name")
	svc.setReady(n, true)
	n.wantReleased()
}
