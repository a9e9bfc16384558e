package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/test/lab"
	"github.com/nodeinit/nodeinit/test/lab/history"
)

// fromLaptop runs nodeinit on this machine, which may fail, and requires an exit status and each text in its output.
func (s *scenario) fromLaptop(status int, line string, texts ...string) string {
	s.t.Helper()
	out, err := s.cluster.Nodeinit(s.ctx, strings.Fields(line)...)
	var got int
	if exit, failed := errors.AsType[*exec.ExitError](err); failed {
		got, out = exit.ExitCode(), out+err.Error()
	} else {
		must(s.t, err)
	}
	must(s.t, errors.Join(unless(got == status, "nodeinit %s ended with %d: %s", line, got, out), contains(out, texts...)))
	return out
}

func (s *scenario) ownNodes() string { return " -l " + poolLabel + "=" + s.name }

// wantCause waits for the condition's reason, and requires the record's cause.
func (n *node) wantCause(reason string, cause api.ReleaseCause) (boot api.Boot) {
	n.s.t.Helper()
	record := n.wantNode("to give the reason "+reason, func(object *corev1.Node) error {
		return unless(slices.ContainsFunc(object.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Reason == reason }), "it has %v", object.Status.Conditions)
	}).Annotations[api.BootAnnotation]
	must(n.s.t, errors.Join(json.Unmarshal([]byte(record), &boot), unless(boot.Cause == cause && len(record) < 1024, "the record is %s", record)))
	return boot
}

func TestOperatingAFleetFromALaptop(t *testing.T) {
	s := newScenario(t)
	svc := s.service("cni", unready)
	healthy, stuck := s.boot(), s.boot(waive("released by the override", history.NoEarlyRelease))
	healthy.wantHeld(svc.ID())
	stuck.wantHeld(svc.ID())
	s.fromLaptop(1, "nodes --stuck"+s.ownNodes(), "Waiting for DaemonSet "+svc.ID()+": 2 nodes", stuck.Name)
	s.fromLaptop(1, "status --node "+stuck.Name, "maxPods reduced to 16", "Waiting for:", "to now at")

	svc.wantReady(healthy, false)
	svc.setReady(healthy, true)
	healthy.wantReleased()
	boot := healthy.wantCause("Released", api.CauseHealthy)
	must(t, unless(boot.Waits[0].Name == "DaemonSet "+svc.ID(), "the record is %+v", boot))
	s.fromLaptop(0, "status --node "+healthy.Name, "to the release at", "Holding", "pull ")
	s.fromLaptop(0, "nodes --boot-times"+s.ownNodes(), "1 first boot", "Healthy 1", "LAST TO PASS", svc.ID())
	var hash struct{ ConfigHash string }
	must(t, json.Unmarshal([]byte(s.nodeinit("validate", "-o", "json", s.configFile(configText("")))), &hash))
	s.fromLaptop(0, "nodes -o json"+s.ownNodes(), `"configHash": "`+hash.ConfigHash, `"phase": "Holding"`, `"name": "DaemonSet `+svc.ID())

	t.Log("the record outlasts nodeinit's restart, which forgets the pulls")
	healthy.run("systemctl", "restart", "nodeinit")
	s.fromLaptop(0, "hold "+healthy.Name, "is held")
	must(t, unless(hasTaint(healthy.object(), history.StatusKey), "it is not held"))
	s.fromLaptop(0, "hold "+healthy.Name+" --undo", "is open to workloads again")
	must(t, unless(healthy.wantCause("Released", api.CauseHealthy).JSON() == boot.JSON(), "the record has changed"))

	t.Log("a dry run and a mistyped name change nothing")
	stuck.wantHeld("has not passed its probe") // By then it waits for nothing else.
	s.fromLaptop(0, "release "+stuck.Name+" "+healthy.Name+" --dry-run", "would be released, without waiting for DaemonSet", "is not held")
	s.fromLaptop(1, "release "+stuck.Name+" no-such-node", "there is no Node no-such-node")
	s.fromLaptop(1, "release --waiting-for other"+s.ownNodes(), "no node matches")
	stuck.wantStillHeld(time.Second)

	s.fromLaptop(0, "release --waiting-for "+svc.ID(), "Node "+stuck.Name+" is released\n")
	must(t, stuck.isOpen(stuck.object()))
	stuck.wantCause("ReleasedByOverride", api.CauseOverride)

	t.Log("as a plugin of kubectl")
	dir := t.TempDir()
	must(t, os.Symlink(s.binary(), filepath.Join(dir, "kubectl-nodeinit")))
	out, err := s.cluster.Run(s.ctx, "", filepath.Join(dir, "kubectl-nodeinit"), strings.Fields("nodes --stuck"+s.ownNodes())...)
	must(t, errors.Join(err, contains(out, "No node is held")))
}

func TestConfigFromTheCluster(t *testing.T) {
	s := newScenario(t)
	file := configText("configFrom: {configMap: " + s.name + "/pool}\ndeadline: {optional: 8s}")
	for document := range strings.SplitSeq(s.nodeinit("manifests", "--config", s.configFile(file)), "\n---\n") {
		if strings.Contains(document, "nodeinit-config-pool") {
			s.apply(document)
		}
	}
	push := func(body string) {
		s.apply(fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: pool, namespace: $NAMESPACE}, data: {config.yaml: %q}}`, configText(body)))
	}

	n := s.boot(withFile(lab.ConfigPath, file), withFile("/ok", ""))
	n.wantHeld("cluster config", "there is no ConfigMap")

	const good = "checks: [{name: pushed, file: {path: /ok}, interval: 200ms, failureThreshold: 1, condition: Pushed}]\nimages: {engine: cri, pull: [%s]}"
	image := s.image("pushed", 0)
	push(fmt.Sprintf(good, image))
	n.run("systemctl", "reload", "nodeinit")
	n.wantCondition("Pushed", corev1.ConditionTrue)
	n.wantReleased("services are healthy")
	must(t, contains(n.wantPull(image, "pulled").EngineReason, "images.engine is cri"))
	var hash struct{ ConfigHash string }
	must(t, json.Unmarshal([]byte(s.nodeinit("validate", "-o", "json", "--config", s.configFile(file), "--cluster-config", s.configFile(configText(fmt.Sprintf(good, image))))), &hash))
	s.fromLaptop(0, "nodes"+s.ownNodes(), hash.ConfigHash)

	t.Log("one that names a program is ignored")
	push("checks: [{name: pushed, exec: {command: [touch, /ran]}}]")
	n.run("systemctl", "reload", "nodeinit")
	n.wantWarning("ClusterConfigIgnored", "names a program")
	n.run("test", "!", "-e", "/ran")
}
