package e2e

import (
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/test/lab"
	"github.com/nodeinit/nodeinit/test/lab/registry"
)

func (n *node) pinned() string { return n.images(`labels."io.cri-containerd.pinned"==pinned`) }

func TestRequiredAndKeptImages(t *testing.T) {
	s := newScenario(t)
	model, other, optional := s.image("model", 0), s.image("other", 0), s.image("optional", 0)
	publishModel := s.registry(registry.Rule{Repository: "model", Password: "unknown"})
	publishOptional := s.registry(registry.Rule{Repository: "optional", Password: "unknown"})
	crowd := s.crowd(1, func(spec *corev1.PodSpec) {
		spec.Containers[0].Image, spec.Containers[0].ImagePullPolicy = model, corev1.PullAlways
	})
	n := s.boot(withLabel("pool", "gpu"), withConfig(fmt.Sprintf(`
images:
  pull:
    - {image: %s, nodeSelector: {pool: gpu}, required: true, keep: true}
    - {image: %s, nodeSelector: {pool: other}, required: true}
    - %s`, model, other, optional)))
	n.wantPull(model, api.PullFailed)
	n.wantHeld("image "+model, "is required", "has not been pulled")
	crowd.wantPending()

	t.Log("a held node tries again by itself, and a released one at a reload")
	publishModel()
	n.wantReleased("services are healthy")
	n.wantPull(optional, api.PullFailed)
	publishOptional()
	n.run("systemctl", "reload", "nodeinit")
	n.wantPull(optional, api.Pulled)
	must(t, unless(len(n.pulls(other)) == 0, "another pool's image was pulled"))

	t.Log("the pin outlasts its pod's start, and kubelet's own pull")
	crowd.wantRunning()
	s.eventually("the pin", func() error { return contains(n.pinned(), model) })
	s.consistently("the pin", 2*time.Second, func() error { return contains(n.pinned(), model) })
}

// The test stands in for the DaemonSet controller and a webhook, which make such a pod.
func TestAnImageThatAdmissionRewrote(t *testing.T) {
	s := newScenario(t)
	upstream, mirrored := s.image("upstream", 8<<20), s.image("mirrored", 0)
	s.registry(registry.Rule{Repository: "upstream", BytesPerSecond: 10 << 10})
	svc := s.service("exporter", notAwaited, edited(func(ds *appsv1.DaemonSet) {
		ds.Spec.Template.Spec.Containers[0].Image, ds.Spec.Template.Spec.ServiceAccountName = upstream, "absent"
	}))
	n := s.boot()
	n.wantPull(upstream, api.Pulling)
	pod := &corev1.Pod{Spec: svc.DaemonSet().Spec.Template.Spec}
	pod.Name, pod.Spec.NodeName, pod.Spec.Containers[0].Image = "exporter-1", n.Name, mirrored
	// It never ends, so only nodeinit can have pulled the image.
	pod.Spec.InitContainers = []corev1.Container{{Name: "for-ever", Image: lab.AppImage}}
	pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "example.com/v1", Kind: "DaemonSet", Name: svc.Name, UID: "1", Controller: new(true)}}
	_, err := s.cluster.Client.CoreV1().Pods(s.name).Create(s.ctx, pod, metav1.CreateOptions{})
	must(t, err)
	n.wantPull(mirrored, api.Pulled)
	s.eventually("the template's image to be dropped", func() error {
		status := n.nodeinit("status").Stdout
		return errors.Join(contains(status, mirrored), unless(!strings.Contains(status, upstream), "it is still listed"))
	})
	n.wantNoLeftovers()
}

func TestPullsWaitForAMirror(t *testing.T) {
	s := newScenario(t)
	mirror, listed := s.service("mirror", unready), s.image("listed", 0)
	config := "images: {pull: [" + listed + "]}\nchecks: [{name: p2p, daemonSet: {name: " + mirror.ID() + "}, beforePull: true}]\n"
	n, impatient := s.boot(withConfig(config)), s.boot(withConfig(config+"deadline: {optional: 5s}"))
	mirror.wantReady(n, false)
	n.wantPull(mirror.Image, api.Pulled)
	n.wantPull(listed, api.PullQueued, "waiting for check p2p")
	must(t, unless(len(n.pulls(listed)) == 0, "it did not wait"))
	mirror.setReady(n, true)
	n.wantPull(listed, api.Pulled)
	impatient.wantPull(listed, api.Pulled)
}

func TestADiskThatIsMountedAfterThePull(t *testing.T) {
	s := newScenario(t)
	image := s.image("listed", 0)
	n := s.boot(withConfig("kubelet: {start: never}\nimages: {pull: [" + image + "]}"))
	n.wantPull(image, api.Pulled)
	disk, err := n.AttachDisk(s.ctx, "images", 128<<20)
	must(t, err)
	n.run("sh", "-c", `systemctl stop containerd && mount "$0" /var/lib/containerd && systemctl start containerd`, disk)
	s.eventually("the images to be back", func() error { return contains(n.pinned(), image, lab.PauseImage) })
}

// The test stands in for SOCI's socket, which serves CRI's images and nothing else.
func TestASeparateImageService(t *testing.T) {
	s := newScenario(t)
	image := s.image("listed", 0)
	n := s.idleNode(withKubeletConfig("imageServiceEndpoint", "unix:///run/soci.sock"), withConfig("kubelet: {start: never}\nimages: {pull: ["+image+"]}"))
	containerd, err := grpc.NewClient("unix://"+n.Path("/run/containerd/containerd.sock"), grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(t, err)
	defer containerd.Close()
	// An Empty keeps every field as an unknown one.
	proxy := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		method, _ := grpc.MethodFromServerStream(stream)
		var request, reply emptypb.Empty
		if !strings.HasPrefix(method, "/runtime.v1.ImageService/") || stream.RecvMsg(&request) != nil {
			return status.Error(codes.Unimplemented, method)
		}
		if err := containerd.Invoke(stream.Context(), method, &request, &reply); err != nil {
			return err
		}
		return stream.SendMsg(&reply)
	}))
	listener, err := new(net.ListenConfig).Listen(s.ctx, "unix", n.Path("/run/soci.sock"))
	must(t, err)
	go proxy.Serve(listener) //nolint:errcheck // It ends with the test.
	defer proxy.Stop()

	n.run(lab.BinaryPath, "install", "--start")
	must(t, contains(n.wantPull(image, api.Pulled).EngineReason, "separate image service"))
	s.eventually("the pin", func() error { return contains(n.pinned(), image) })
	n.wantNoLeftovers()
}
