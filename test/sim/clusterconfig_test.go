package sim

import (
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeinit/nodeinit/internal/cli/fleet"
)

const fromCluster = "configFrom: {configMap: " + namespace + "/pool}\ndeadline: {optional: 8s}"

func (s *scenario) pushConfig(body string) {
	s.t.Helper()
	object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "pool"}, Data: map[string]string{"config.yaml": configText(body)}}
	s.api.Delete(object)
	s.must(s.api.Create(object))
}

func TestAHeldNodeFollowsTheClustersConfig(t *testing.T) {
	simulate(t, func(s *scenario) {
		n := s.boot(withConfig(fromCluster))
		n.wantHeld("cluster config", "there is no ConfigMap")
		n.wantStillHeld(time.Minute) // That is past the optional deadline.
		s.laptop().wantStuck(n, "Waiting for cluster config")

		n.breakCheck()
		s.pushConfig("checks: [{name: pushed, file: {path: /ok}}]")
		n.wantHeld("check pushed")

		s.pushConfig("")
		n.noteFix(aCheck)
		n.wantReleased(healthy)
		s.require(len(n.calls("WATCH configmaps")) == 0, "it has watched the ConfigMap")
	})
}

func TestAClusterConfigThatNamesAProgramIsIgnored(t *testing.T) {
	simulate(t, func(s *scenario) {
		s.pushConfig("checks: [{name: pushed, file: {path: /ok}, condition: Pushed}]")
		n, l := s.boot(withConfig(fromCluster)), s.laptop()
		n.wantReleased(healthy)

		s.pushConfig("checks: [{name: other, exec: {command: [touch, /ran]}, condition: Ran}]")
		nodes, err := l.Nodes(s.ctx, "")
		s.must(err)
		result := l.Reload(s.ctx, nodes, time.Minute)[0]
		s.require(!result.Done && contains(result.Message, "keeps the config "+nodes[0].ConfigHash) == nil, "the result is %+v", result)
		n.wantWarning("ClusterConfigIgnored", "config.yaml:3: checks[0].exec", "names a program")

		n.reboot()
		n.wantStatus("The last good config stays in force", `"name":"pushed"`)
		s.must(hasCondition(n.wantReleased(), "Pushed", corev1.ConditionTrue))
		after, err := l.Nodes(s.ctx, "")
		s.must(errors.Join(err, contains(fleet.Table(after, false, time.Now()), nodes[0].ConfigHash+",Stale")))
	})
}
