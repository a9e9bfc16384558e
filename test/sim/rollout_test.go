package sim

import (
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/client-go/rest"

	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/kube"
	"github.com/nodeinit/nodeinit/test/lab/history"
	"github.com/nodeinit/nodeinit/test/sim/apiserver"
)

func TestObserveMode(t *testing.T) {
	simulate(t, func(s *scenario) {
		cni, crowd := s.service("cni", unready), s.crowd(2)
		n := s.boot(withConfig("mode: observe"), waive("nothing is held", history.NoGap, history.NoEarlyRelease))
		crowd.wantRunning()
		n.wantNode("to say what it would wait for", func(object *corev1.Node) error {
			return hasCondition(object, history.Condition, corev1.ConditionFalse, "Only observing", cni.id())
		})
		n.wantAllThrough(time.Minute, n.isOpen)
		cni.setReady(n, true)
		n.wantReleased("Only observing", "were healthy")
		s.require(n.kubeletStarts == 1, "kubelet was restarted")
	})
}

func TestRolloutLabels(t *testing.T) {
	simulate(t, func(s *scenario) {
		const labels = "rolloutLabels: [{key: logging, value: 'true', spread: 87600h}]"
		logs := s.service("logs", unready, notAwaited, selecting("logging", "true"))
		running := s.boot()
		running.wantReleased()
		running.writeConfig(labels)
		dueAfterRestart := func() time.Time {
			running.restart()
			s.pass(time.Minute)
			pending := running.status().PendingLabels
			s.require(len(pending) == 1 && running.object().Labels["logging"] == "", "the pending labels are %v", pending)
			return pending[0].At
		}
		first, second := dueAfterRestart(), dueAfterRestart()
		s.require(first.Equal(second), "a restart has moved the label from %s to %s", first, second)

		t.Log("a new node gets it at once, and waits for the DaemonSet")
		fresh := s.boot(withConfig(labels))
		logs.wantReady(fresh, false)
		fresh.wantHeld(logs.id())
		logs.setReady(fresh, true)
		fresh.wantReleased()
	})
}

// This is the hook's question. An end-to-end test has what a node does after a no.
func TestAGrantThatIsIncompleteIsNamed(t *testing.T) {
	simulate(t, func(s *scenario) {
		endpoint := apiserver.Listen(s.api)
		defer endpoint.Close()
		client := kube.New("node-1", func() (*rest.Config, error) { return endpoint.Config(apiserver.NodeToken), nil }, kube.NewRateLimit())
		wantNoGrant := func(taint config.Taint, why string) {
			t.Helper()
			err := client.CheckGrant(s.ctx, taint)
			s.require(errors.Is(err, kube.ErrNoGrant) && contains(err.Error(), why) == nil, "got %v, want %q", err, why)
		}
		taint := config.Default().Taint
		s.must(client.CheckGrant(s.ctx, taint))
		wantNoGrant(config.Taint{Key: "example.com/starting", LiftedBy: taint.LiftedBy}, "for another taint.key")
		s.api.Delete(apiserver.Get[*rbacv1.ClusterRoleBinding](s.api, "", "nodeinit-list-daemonsets"))
		wantNoGrant(taint, "no ClusterRoleBinding nodeinit-list-daemonsets")
	})
}
