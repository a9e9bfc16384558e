package e2e

import (
	"errors"
	"net/http"
	"slices"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/test/lab"
	"github.com/nodeinit/nodeinit/test/lab/registry"
)

// capacities lists the pod capacities that the Node has shown, in order.
func (n *node) capacities() (shown []int) {
	must(n.s.t, n.recorder.Sync(n.s.ctx))
	for _, entry := range n.recorder.History() {
		if entry.Node != nil {
			shown = append(shown, entry.Node.Capacity)
		}
	}
	return slices.Compact(shown)
}

// Eight restarts in a row are more than systemd's default start limit allows.
func TestARampWithAKillAtEachWave(t *testing.T) {
	s := newScenario(t)
	s.service("cni")
	crowd := s.crowd(10)
	n := s.boot(withConfig("maxPods: {startup: 3, ramp: [4, 5, 6, 7, 8, 9, 10], rampTimeout: 5m}"),
		withFile(lab.KubeletUnitPath+".d/limit.conf", "[Unit]\nStartLimitIntervalSec=1h\n"))
	for _, pods := range []int{4, 6, 8, 10} {
		n.wantNode("to reach a wave", func(object *corev1.Node) error {
			return unless(capacity(object) >= pods, "it is at %d", capacity(object))
		})
		// It fails while systemd has yet to restart nodeinit after the last one.
		s.eventually("the kill", func() error {
			_, err := n.Output(s.ctx, "systemctl", "kill", "--kill-whom=main", "--signal=KILL", "nodeinit")
			return err
		})
	}
	n.wantReleased("services are healthy")
	crowd.wantRunning()
	if got, want := n.capacities(), []int{3, 4, 5, 6, 7, 8, 9, 10, lab.VendorMaxPods}; !slices.Equal(got, want) {
		t.Errorf("the capacities were %v, want %v", got, want)
	}
}

func TestRolloutLabels(t *testing.T) {
	s := newScenario(t)
	logs := s.service("logs", unready, notAwaited, edited(func(ds *appsv1.DaemonSet) { ds.Spec.Template.Spec.NodeSelector["logging"] = "true" }))
	labels := func(spread string) string {
		return "rolloutLabels: [{key: logging, value: 'true', spread: " + spread + "}]"
	}
	running := s.boot()
	running.wantReleased()
	pid := running.unit("nodeinit", "MainPID")
	pending := func() (at time.Time) {
		s.eventually("the label to be pending", func() error {
			status, _ := running.status()
			if len(status.PendingLabels) == 0 {
				return errors.New("none is")
			}
			at = status.PendingLabels[0].At
			return nil
		})
		return at
	}

	running.writeConfig(labels("87600h"))
	running.run("systemctl", "reload", "nodeinit")
	at := pending()

	t.Log("a bad config is refused")
	running.writeConfig("rolloutLabels: [{key: node-role.kubernetes.io/worker}]")
	must(t, unless(running.exec("systemctl", "reload", "nodeinit").Code == 1, "the reload has not been refused"))
	running.wantJournal("nodeinit", "a node may not set")
	must(t, unless(running.unit("nodeinit", "MainPID") == pid && pending().Equal(at), "the old config is gone"))

	running.writeConfig(labels("2s"))
	running.run("systemctl", "reload", "nodeinit")
	logs.wantReady(running, false)
	must(t, running.isOpen(running.object()))
}

func TestARegistryThatAnswers429(t *testing.T) {
	s := newScenario(t)
	image := s.image("limited", 0)
	s.registry(registry.Rule{Status: http.StatusTooManyRequests})
	n := s.boot(withConfig("images: {pull: [" + image + "], startJitter: 2s}"))
	n.wantPull(image, api.PullQueued, "429")
	n.wantReleased()
}
