package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/test/lab/history"
)

// withHAProxy configures haproxy to answer a health check, and with more lines after that. It does not start it.
func withHAProxy(more string) nodeOption {
	return withFile("/etc/haproxy/haproxy.cfg", `
defaults
  mode http
  timeout client 5s
  timeout connect 5s
  timeout server 5s
frontend health
  bind 127.0.0.1:8404
  monitor-uri /healthz
`+more+"\n")
}

// check returns what nodeinit check says of each check, and its exit status.
func (n *node) check() (checks []api.Check, code int) {
	n.s.t.Helper()
	var results struct{ Checks []api.Check }
	result := n.nodeinit("check", "-o", "json")
	must(n.s.t, json.Unmarshal([]byte(result.Stdout), &results))
	return results.Checks, result.Code
}

func (n *node) wantCondition(kind corev1.NodeConditionType, status corev1.ConditionStatus, texts ...string) *corev1.Node {
	n.s.t.Helper()
	return n.wantNode(fmt.Sprintf("to have %s=%s", kind, status), func(object *corev1.Node) error { return hasCondition(object, kind, status, texts...) })
}

func (n *node) wantStatusTaint(texts ...string) {
	n.s.t.Helper()
	n.wantNode("to have the status taint", func(object *corev1.Node) error {
		return errors.Join(
			unless(hasTaint(object, history.StatusKey), "its taints are %v", object.Spec.Taints),
			hasCondition(object, history.Condition, corev1.ConditionFalse, texts...),
		)
	})
}

func TestAHostServiceHoldsThenTaintsAndDrains(t *testing.T) {
	s := newScenario(t)
	svc, crowd := s.service("cni"), s.crowd(3)
	n := s.boot(withHAProxy(""), failingCheck, withConfig(`
metrics: {textfile: /run/metrics/nodeinit.prom}
checks:
  - {name: unit, systemd: {unit: haproxy.service}, interval: 1s}
  - name: haproxy
    http: {url: "http://127.0.0.1:8404/healthz"}
    condition: HAProxyHealthy
    whenFailing: drain
    interval: 1s
    timeout: 30s`))
	wantMetrics := func(lines ...string) {
		s.eventually("the metrics", func() error { return contains(n.exec("cat", "/run/metrics/nodeinit.prom").Stdout, lines...) })
	}

	servicePod := svc.wantReady(n, true)
	n.wantHeld("check unit: haproxy.service", "check haproxy", "127.0.0.1:8404")
	crowd.wantPending()
	checks, code := n.check()
	must(t, unless(code == 1 && len(checks) == 2 && !checks[1].Healthy && checks[1].Reason != "", "check gave %d and %+v", code, checks))
	wantMetrics(`nodeinit_phase{phase="Holding"} 1`, `nodeinit_check_healthy{check="haproxy"} 0`)

	n.fixCheck("systemctl", "start", "haproxy")
	must(t, hasCondition(n.wantReleased(), "HAProxyHealthy", corev1.ConditionTrue))
	crowd.wantRunning()
	checks, code = n.check()
	must(t, unless(code == 0 && slices.Equal(checks, []api.Check{{Name: "unit", Healthy: true}, {Name: "haproxy", Healthy: true}}), "check gave %d and %+v", code, checks))

	t.Log("pods that a drain must leave")
	protected := s.crowd(1)
	protected.wantRunning()
	s.kubectl("annotate", "pods", "--selector", protected.selector(), "karpenter.sh/do-not-disrupt=true")
	s.kubectl("run", "ownerless", "--image", svc.Image, "--overrides", `{"spec":{"hostNetwork":true,"nodeName":"`+n.Name+`"}}`)

	n.breakCheck("systemctl", "stop", "haproxy")
	n.wantCondition("HAProxyHealthy", corev1.ConditionFalse, "127.0.0.1:8404")
	n.wantStatusTaint("check haproxy")
	n.wantEvent("Drained", s.name+"/ownerless", s.name+"/"+protected.Name)
	crowd.wantReplaced()
	protected.wantRunning()
	must(t, unless(svc.wantReady(n, true).UID == servicePod.UID, "the DaemonSet's pod was evicted"))
	must(t, unless(s.kubectl("get", "pod", "ownerless", "-o", "jsonpath={.metadata.deletionTimestamp}") == "", "the ownerless pod was evicted"))
	wantMetrics(`nodeinit_phase{phase="Degraded"} 1`)
	n.wantLeases("taint")

	n.fixCheck("systemctl", "start", "haproxy")
	must(t, hasCondition(n.wantReleased(), "HAProxyHealthy", corev1.ConditionTrue))
	n.wantEvent("CheckRecovered", "haproxy")
	crowd.wantRunning()
	n.wantLeases()
}

func TestADiskHoldsThePullsAndTheNode(t *testing.T) {
	s := newScenario(t)
	image := s.image("listed", 0)
	n := s.machine(withFile("/data/beneath", ""), failingCheck, withConfig(`
images: {pull: [`+image+`]}
checks:
  - {name: data, disk: {path: /data, mounted: true, minFree: 50%}, beforePull: true, condition: DataDisk, interval: 1s, timeout: 2s, failureThreshold: 2}
  - {name: elsewhere, file: {path: /absent}, beforePull: true, nodeSelector: {pool: gpu}}`))
	device, err := n.AttachDisk(s.ctx, "data", 32<<20)
	must(t, err)
	n.powerOn()
	n.wantHeld("nothing is mounted at /data")
	must(t, unless(len(n.pulls(image)) == 0, "the pull began before the disk was there"))
	n.fixCheck("mount", device, "/data")
	n.wantReleased()
	n.wantStatus("pulled   " + image)

	for _, fault := range []struct {
		cause, cure []string
		reason      string
	}{
		{[]string{"mount", "-o", "remount,ro", "/data"}, []string{"mount", "-o", "remount,rw", "/data"}, "read-only"},
		{[]string{"fallocate", "--length=16M", "/data/big"}, []string{"rm", "/data/big"}, "less than 50%"},
		{[]string{"fsfreeze", "--freeze", "/data"}, []string{"fsfreeze", "--unfreeze", "/data"}, "frozen"},
	} {
		func() {
			// A write that is under way makes the remount fail.
			s.eventually(strings.Join(fault.cause, " "), func() error { r := n.exec(fault.cause...); return unless(r.Code == 0, "%s", r.Stderr) })
			defer n.run(fault.cure...) // A process on a frozen disk would outlive the node.
			must(t, n.isOpen(n.wantCondition("DataDisk", corev1.ConditionFalse, fault.reason)))
			s.consistently("one writer at most", 3*time.Second, func() error {
				writers := n.exec("pgrep", "--count", "--full", "disk-write")
				return unless(writers.Stdout == "0\n" || writers.Stdout == "1\n", "pgrep gives %+v", writers)
			})
		}()
		n.wantCondition("DataDisk", corev1.ConditionTrue)
	}
	must(t, unless(n.unit("nodeinit", "NRestarts") == "0", "nodeinit was restarted"))
}

func TestChecksOfTheCluster(t *testing.T) {
	s := newScenario(t)
	cni := s.service("cni")
	n := s.boot(withLabel("pool", "gpu"), failingCheck, withFile("/usr/local/bin/plugin", "#!/bin/sh\necho 'the site is down'\ntest -e /site\n"), withConfig(`
checks:
  - {name: gpu, resource: {name: example.com/gpu}, nodeSelector: {pool: gpu}}
  - {name: kernel, nodeCondition: {type: KernelDeadlock, status: "False"}}
  - {name: cni, daemonSet: {name: `+cni.ID()+`}, whenFailing: taint, interval: 1s}
  - {name: site, exec: {command: [/usr/local/bin/plugin]}, timeout: 30s}`))
	n.wantHeld("example.com/gpu", "KernelDeadlock", "the site is down")
	n.fixCheck("touch", "/site")
	n.updateStatus(func(status *corev1.NodeStatus) {
		status.Capacity["example.com/gpu"] = resource.MustParse("1")
		status.Conditions = append(status.Conditions, corev1.NodeCondition{Type: "KernelDeadlock", Status: corev1.ConditionFalse})
	})
	n.wantReleased()
	checks, code := n.check()
	must(t, unless(code == 0 && len(checks) == 4, "check gave %d and %+v", code, checks))
}

func TestAConfigThatIsWrittenLate(t *testing.T) {
	s := newScenario(t)
	cni := s.service("cni", unready)
	n := s.boot()
	n.wantHeld(cni.ID())
	n.writeConfig("checks: [{name: late, file: {path: /late}}]")
	n.wantHeld("check late")
	n.recorder.NoteFault(aCheck, 0)
	cni.setReady(n, true)
	n.fixCheck("touch", "/late")
	n.wantReleased()
}

func TestAProgramThatDoesNotExitWithZeroFails(t *testing.T) {
	s := newScenario(t)
	n := s.boot(withFile("/run.sh", "#!/bin/sh\n. /behaviour\n"), withFile("/behaviour", "exit 0"), withConfig(`
checks:
  - {name: site, exec: {command: [/run.sh]}, whenFailing: taint, interval: 1s, failureThreshold: 1, timeout: 5s}`))
	n.wantReleased()
	for behaviour, reason := range map[string]string{
		`printf '\033[1;31mno route\033[0m'; exit 7`: "exited with 7: no route (",
		"sleep 60": "did not finish within 5s",
	} {
		n.breakCheck("sh", "-c", `printf %s "$0" >/behaviour`, behaviour)
		n.wantStatusTaint(reason)
		n.fixCheck("sh", "-c", "echo exit 0 >/behaviour")
		n.wantReleased()
	}
}

func TestTheManualsFileCheckRefusesAnEmptyFile(t *testing.T) {
	s := newScenario(t)
	manual, err := os.ReadFile("../../docs/reference/checks.md")
	must(t, err)
	example := regexp.MustCompile(`(?m)^- \{name: cni, file: .*$`).FindString(string(manual))
	n := s.boot(failingCheck, withFile("/cni/empty.conflist", ""), withFile("/marker", ""),
		withConfig("checks:\n- {name: marker, file: {path: /marker}}\n"+strings.Replace(example, "/etc/cni/net.d", "/cni", 1)))
	n.wantHeld("/cni/empty.conflist is empty")
	n.fixCheck("sh", "-c", "echo {} >/cni/empty.conflist")
	n.wantReleased()
}
