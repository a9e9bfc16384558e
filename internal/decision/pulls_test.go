package decision_test

import (
	"slices"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/decision/scheduling"
)

func (w *world) wantImages(refs ...string) {
	w.t.Helper()
	var got []string
	for _, image := range w.want.Pulls.Images {
		got = append(got, image.Ref)
	}
	if !slices.Equal(got, refs) {
		w.t.Fatalf("the images are %v, want %v", got, refs)
	}
}

func TestImagesComeFromEverySourceInOrder(t *testing.T) {
	files := newWorld(t, "ns/filed", "ns/windows").seen.DaemonSets[:2]
	files[1].Spec.Template.Spec.NodeSelector = map[string]string{corev1.LabelOSStable: "windows"}
	w := newWorld(t, "ns/a-later", "ns/cni")
	w.seen.DaemonSets[0].Spec.Template.Spec.Tolerations = nil
	w.cfg.DaemonSets.CordonWindow = config.NoWindow
	w.cfg.Images.Pull, w.saved.Prepull.Images = config.ImagesOf("listed"), []string{"last-boot"}
	w.seen.Files = observed.Files{
		DaemonSets: []*appsv1.DaemonSet{files[0], files[1]},
		StaticPods: []*corev1.Pod{{Spec: corev1.PodSpec{Containers: []corev1.Container{{Image: "static"}, {Image: "local", ImagePullPolicy: corev1.PullNever}}}}},
	}
	w.decide()
	w.wantImages("static", "filed:1", "last-boot", "listed")
	w.boot().wantImages("static", "nodeinit:1", "cni:1", "listed", "a-later:1", "filed:1")
	w.release().wantImages("nodeinit:1", "cni:1", "static", "listed", "a-later:1", "filed:1")
}

func TestPinsAndTheListFollowThePods(t *testing.T) {
	w := newWorld(t, "ns/cni").release()
	w.pod("kube-system/nodeinit").Spec.Containers = nil
	w.pod("ns/cni").Spec.Containers = []corev1.Container{{Image: "cni:2"}}
	if pins := w.decide().Pulls.Pins; !pins.Keep || !slices.Equal(pins.Used, []string{"cni:2"}) {
		t.Errorf("the pins are %+v", pins)
	}
	w.pass(time.Hour)
	if w.decide().Pulls.Pins.Keep {
		t.Error("the pins outlast the boot")
	}
	w.wantImages()
	w.reboot()
	w.seen.Node = nil
	w.decide()
	w.wantImages("cni:2")
}

func TestStartJitterPutsOffAnImageThatAReloadAdds(t *testing.T) {
	w := newWorld(t)
	w.cfg.Images.StartJitter, w.cfg.Images.Pull = time.Minute, config.ImagesOf("old:1")
	w.release().pass(time.Hour)
	w.cfg.Images.Pull = config.ImagesOf("old:1", "new:1")
	if images := w.decide().Pulls.Images; len(images) != 1 || images[0].Ref != "old:1" || w.want.WakeAt.Sub(w.now) > time.Minute {
		t.Fatalf("at first it pulls %v, and looks again in %s", images, w.want.WakeAt.Sub(w.now))
	}
	if w.now = w.want.WakeAt; len(w.decide().Pulls.Images) != 2 {
		t.Errorf("then it pulls %v", w.want.Pulls.Images)
	}
}

func TestWorkloadsImagesHaveTheirTime(t *testing.T) {
	w := newWorld(t).boot()
	w.seen.Pending = []scheduling.PendingPods{{Count: 1, Images: []string{"guess"}}}
	w.decide()
	w.wantImages("nodeinit:1", "guess")
	w.release()
	arrive := func(name string) {
		w.addWorkload(name)
		pod := w.pod("work/" + name)
		pod.Spec.Containers, pod.Status.Phase = []corev1.Container{{Image: name}}, corev1.PodPending
		pod.Status.StartTime = &metav1.Time{Time: w.seen.WallTime(w.now)}
		w.decide()
	}
	arrive("first")
	w.wantImages("nodeinit:1", "first", "guess")
	w.pass(6 * time.Minute)
	arrive("late")
	w.wantImages("nodeinit:1", "first")
}
