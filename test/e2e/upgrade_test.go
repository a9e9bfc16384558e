package e2e

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/test/lab"
	"github.com/nodeinit/nodeinit/test/lab/history"
)

func TestAnUpgradeKeepsTheFlags(t *testing.T) {
	s := newScenario(t)
	n := s.boot(failingCheck, withFile("/etc/site.yaml", configText("checks: [{name: site, file: {path: /site}}]")),
		withUserData("#cloud-config\nruncmd:\n  - [nodeinit, install, --start, --config, /etc/site.yaml, --require-config]\n"))
	n.wantHeld("check site")
	n.upgrade()
	must(t, contains(n.unit("nodeinit", "ExecStart"), "--config /etc/site.yaml --require-config"))
	n.wantStillHeld(3 * time.Second)

	n.fixCheck(lab.BinaryPath, "install", "--start", "--config", lab.ConfigPath, "--require-config=false")
	n.wantReleased()
}

func TestAnUpgradeFromEachRelease(t *testing.T) {
	t.Parallel()
	needLab(t)
	releases, err := lab.Releases()
	must(t, err)
	for _, released := range releases {
		t.Run(filepath.Base(released), func(t *testing.T) { upgradeFrom(t, released) })
	}
}

// Three nodes boot with an earlier release. One is upgraded while it is held, one after its release, and one never.
func upgradeFrom(t *testing.T, released string) {
	s := newScenario(t, withoutManifests)
	oldProgram, oldErr := os.ReadFile(released)
	newProgram, newErr := os.ReadFile(s.binary())
	oldManifests, manifestsErr := s.cluster.Run(s.ctx, "", released, "manifests", "--pause-image", lab.PauseImage, "--max-tainted", "7")
	must(t, errors.Join(oldErr, newErr, manifestsErr))
	s.apply(oldManifests)

	svc := s.service("cni", unready)
	boot := func() *node {
		return s.boot(withFile("/ok", ""), withFile("/etc/site.yaml", configText(`
daemonSets: {require: [`+svc.ID()+`]}
maxPods: {startup: 6}
checks:
  - {name: ok, exec: {command: [test, -e, /ok]}, whenFailing: taint, interval: 1s, timeout: 30s, condition: SiteHealthy}`)),
			withUserData("#cloud-config\nruncmd:\n  - [nodeinit, install, --start, --config, /etc/site.yaml]\n"),
			func(spec *nodeSpec) {
				spec.want.OwnProbes, spec.want.ChecksTaint = true, true // As f50fd7e does by default, and as the config says.
				spec.Files[lab.BinaryPath] = lab.File{Content: string(oldProgram), Mode: 0o755}
				spec.Files["/root/nodeinit"] = lab.File{Content: string(newProgram), Mode: 0o755}
			})
	}
	held, working := boot(), boot()
	svc.setReady(working, true)
	summary := working.wantEvent("Released").Message
	crowd := s.crowd(2)
	crowd.wantRunning()
	svc.wantReady(held, false)
	svc.wantReady(working, true)
	held.wantStatus("has not passed its probe")

	disturbable := func() (text string) {
		for _, n := range []*node{held, working} {
			status, _ := n.status()
			text += n.unit("kubelet", "MainPID") + s.podsOf(n, "") + strings.Join(n.capacityAndTaints(), " ") + string(status.Phase)
			for _, w := range status.Waiting {
				text += w.Name
			}
		}
		return text
	}
	before := disturbable()
	timeline, _ := held.status()
	s.manifests("--apply")
	for _, n := range s.nodes {
		n.run("sh", "-c", `mv /root/nodeinit "$0" && "$0" install --start`, lab.BinaryPath)
		s.eventually("the new version", func() error {
			status, _ := n.status()
			return unless(status.Running && !strings.HasSuffix(released, "-"+status.Version) && len(status.Warnings) == 0, "the status is %+v", status)
		})
	}
	s.eventually("the new nodeinit to look", func() error { return unless(disturbable() == before, "%s became %s", before, disturbable()) })
	s.consistently("nothing to change", 4*time.Second, func() error { return unless(disturbable() == before, "%s became %s", before, disturbable()) })

	t.Log("the old state and config are whole")
	after, _ := held.status()
	must(t, unless(after.Timeline[0] == timeline.Timeline[0] && after.MaxPods == 6, "the status was %+v, and is %+v", timeline, after))
	working.wantStatus(summary, "ok       ok")
	must(t, contains(s.kubectl("--namespace=nodeinit", "get", "lease", "nodeinit-taint-0", "-o", "yaml"), `nodeinit/pool-size: "7"`))
	svc.setReady(held, true)
	held.wantReleased("services are healthy")

	t.Log("the old version still works under the new manifests")
	if strings.HasSuffix(released, "f50fd7e") {
		s.service("logs", intolerant, notAwaited, selecting(corev1.LabelHostname, s.name+"-n3"))
	}
	old := boot()
	svc.setReady(old, true)
	must(t, unless(hasCondition(old.wantReleased("services are healthy"), history.Condition, corev1.ConditionTrue, "tolerate") != nil, "its window was refused"))
	old.breakCheck("rm", "/ok")
	old.wantStatusTaint("check ok")

	t.Log("a kubelet that the old version started is started after a reboot")
	working.reboot()
	working.wantEvent("Holding", "has rebooted")
	working.wantReleased()
}

func (n *node) capacityAndTaints() []string {
	object := n.object()
	texts := []string{object.Status.Capacity.Pods().String()}
	for _, taint := range object.Spec.Taints {
		if strings.Contains(taint.Key, "nodeinit") {
			texts = append(texts, taint.ToString())
		}
	}
	return texts
}
