package e2e

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	ignition "github.com/coreos/ignition/v2/config/v3_3"
	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/platform"
	"github.com/nodeinit/nodeinit/test/lab"
	"github.com/nodeinit/nodeinit/test/lab/registry"
)

// paste runs the first block of a platform's page in bash, as its reader would, and returns a file that it has written.
func (s *scenario) paste(page, config, result string) string {
	s.t.Helper()
	text, err := os.ReadFile("../../docs/platforms/" + page + ".md")
	must(s.t, err)
	block := regexp.MustCompile("(?s)```sh\n(.*?)```").FindSubmatch(text)[1]
	url, sum := s.serveBinary()
	bash := exec.CommandContext(s.ctx, "bash", "-euo", "pipefail", "-c", `binary=("$@")`+"\n"+string(block), "bash",
		"--binary-url", runtime.GOARCH+"="+url, "--sha256", runtime.GOARCH+"="+sum)
	bash.Dir, bash.Env = filepath.Dir(s.configFile(config)), []string{"PATH=" + filepath.Dir(s.binary()) + ":" + os.Getenv("PATH")}
	out, err := bash.CombinedOutput()
	must(s.t, unless(err == nil && len(out) == 0, "%s: %v: %s", page, err, out))
	written, err := os.ReadFile(filepath.Join(bash.Dir, result))
	must(s.t, err)
	return string(written)
}

// spec returns that of the first object in a page's YAML.
func spec[T any](s *scenario, page string) T {
	s.t.Helper()
	var object struct{ Spec T }
	first, _, _ := strings.Cut(s.paste(page, configText(""), page+".yaml"), "\n---\n")
	must(s.t, yaml.Unmarshal([]byte(first), &object))
	return object.Spec
}

func onEKS(eks lab.EKS) nodeOption { return func(spec *nodeSpec) { spec.EKS = &eks } }

func TestEKS(t *testing.T) {
	t.Parallel()
	const raid = `{"instance": {"localStorage": {"strategy": "RAID0"}}}`
	// This keeps nodeadm waiting with no script in the user data.
	const gate = "/etc/systemd/system/nodeadm-run.service.d/gate.conf"
	for name, c := range map[string]struct {
		spec, images, whyNot string
		scripts              []lab.Part
	}{
		"a head start":         {},
		"a script":             {scripts: []lab.Part{{Type: "text/x-shellscript", Body: "#!/bin/sh\n/opt/downloaded || true\n"}}, whyNot: "runs before nodeadm"},
		"local disks":          {spec: raid, whyNot: "instance store"},
		"local disks, at once": {spec: raid, images: "startContainerd: always"},
	} {
		t.Run(name, func(t *testing.T) {
			const size = 8 << 20
			s := newScenario(t)
			svc, big := s.service("cni", unready), s.image("big", size)
			fast := s.registry(registry.Rule{Repository: "big", BytesPerSecond: 200 << 10})
			userData := s.paste("eks", configText("images: {pull: ["+big+"], "+c.images+"}"), "user-data")
			n := s.boot(withoutBinary, onEKS(lab.EKS{Spec: c.spec}), withUserData(lab.Multipart(userData, c.scripts...)),
				withFile(gate, "[Service]\nExecStartPre=sh -c 'until [ -e /run/go-on ]; do sleep 0.1; done'\n"))
			if c.whyNot == "" {
				n.wantJournal("nodeinit", "containerd started")
				n.awaitDownload(big, 3<<20)
			} else {
				n.wantJournal("nodeinit", c.whyNot)
				s.consistently("containerd to stay off", time.Second, func() error { return contains(n.unit("containerd", "ActiveState"), "inactive") })
			}
			must(t, unless(n.unit("kubelet", "ActiveState") == "inactive", "nodeinit has started kubelet"))
			fast()
			n.run("touch", "/run/go-on")
			n.wantPull(big, api.Pulled)
			n.wantHeldAtFullCapacity(svc, "EC2")
			must(t, contains(n.run("ctr", "--namespace=k8s.io", "images", "check", "name=="+big), "true"))
		})
	}
}

func TestThePageForKarpenter(t *testing.T) {
	const key = "readiness.k8s.io/nodeinit"
	s := newScenario(t, withoutManifests)
	svc := s.service("cni", unready)
	must(t, unless(!strings.Contains(s.paste("karpenter", configText(""), "karpenter.yaml"), "startupTaints"), "a node whose download fails would keep a declared taint"))
	must(t, s.cluster.ApplyManifests(s.ctx, "--config", s.configFile(s.paste("karpenter", configText(""), "config.yaml"))))
	n := s.boot(withoutBinary, withUserData(spec[struct{ UserData string }](s, "karpenter").UserData), expectTaintKey(key),
		onEKS(lab.EKS{KubeletFlags: "--register-with-taints=" + platform.KarpenterTaint + ":NoExecute"}))
	n.update(func(object *corev1.Node) {
		object.Labels["karpenter.sh/registered"] = "true"
		removeTaint(object, platform.KarpenterTaint)
	})
	n.wantHeldAtFullCapacity(svc, "Karpenter")
}

func removeTaint(object *corev1.Node, key string) {
	object.Spec.Taints = slices.DeleteFunc(object.Spec.Taints, func(t corev1.Taint) bool { return t.Key == key })
}

func TestThePageForKops(t *testing.T) {
	s := newScenario(t)
	svc := s.service("cni", unready)
	own := spec[struct {
		AdditionalUserData []struct{ Name, Type, Content string }
	}](s, "kops").AdditionalUserData[0]
	// nodeup comes first in the document. It writes kubelet's unit, and starts it.
	const nodeup = "#!/bin/sh\nmkdir /opt/kops\nmv /root/unit " + lab.KubeletUnitPath + "\nsystemctl daemon-reload\nsystemctl restart containerd kubelet\n"
	s.boot(withoutBinary, withUserData(lab.Multipart("",
		lab.Part{Type: "text/cloud-boothook", Body: "#!/bin/sh\nmv " + lab.KubeletUnitPath + " /root/unit\n"},
		lab.Part{Type: "text/x-shellscript", Name: "nodeup.sh", Body: nodeup}, lab.Part{Type: own.Type, Name: own.Name, Body: own.Content},
	))).wantHeldThenReleased(svc)
}

func TestThePageForClusterAPI(t *testing.T) {
	s := newScenario(t)
	svc := s.service("cni", unready)
	command := spec[struct {
		Template struct {
			Spec struct{ PreKubeadmCommands []string }
		}
	}](s, "cluster-api").Template.Spec.PreKubeadmCommands[0]
	n := s.boot(withoutBinary, withKubeletFlags("--register-with-taints="+platform.ClusterAPITaint+":NoSchedule"),
		withUserData(fmt.Sprintf("## template: jinja\n#cloud-config\nruncmd:\n  - %q\n  - systemctl start kubelet\n", command)))
	n.wantHeld(platform.ClusterAPITaint)
	n.update(func(object *corev1.Node) { removeTaint(object, platform.ClusterAPITaint) })
	n.wantHeldThenReleased(svc)
}

func TestThePageForFlatcar(t *testing.T) {
	const units = "/etc/systemd/system/"
	s := newScenario(t)
	svc := s.service("cni", unready)
	document, _, err := ignition.Parse([]byte(s.paste("flatcar", configText(""), "nodeinit.ign")))
	must(t, err)
	n := s.boot(withoutBinary, withFile("/etc/cloud/cloud-init.disabled", ""),
		withFile(units+"read-only.service", "[Unit]\nDefaultDependencies=no\nBefore=sysinit.target\n[Service]\nType=oneshot\nExecStart=mount -o bind,ro /usr /usr\n"),
		func(spec *nodeSpec) {
			for _, f := range document.Storage.Files {
				content, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(*f.Contents.Source, "data:;base64,"))
				must(t, err)
				spec.Files[f.Path] = lab.File{Content: string(content), Mode: os.FileMode(*f.Mode)}
			}
			own := document.Systemd.Units[0]
			spec.Files[units+own.Name] = lab.File{Content: *own.Contents}
			for _, unit := range []string{units + own.Name, units + "read-only.service", lab.KubeletUnitPath} {
				spec.Files[units+"multi-user.target.wants/"+filepath.Base(unit)] = lab.File{Link: unit}
			}
		})
	n.wantHeldThenReleased(svc)
	must(t, contains(n.exec("touch", lab.BinaryPath).Stderr, "Read-only"))
	must(t, unless(n.run("ls", "/etc/nodeinit") == "config.yaml\n", "the script is left"))

	t.Log("install copies the binary to where it is told, but not over a link to a directory")
	must(t, contains(n.exec("/opt/bin/nodeinit", "install", "--binary-path", "/bin").Stderr, "is a directory"))
	n.run("/opt/bin/nodeinit", "install", "--start", "--binary-path", "/opt/other/nodeinit")
	s.eventually("the service to run the copy", func() error {
		return contains(n.exec("readlink", "/proc/"+n.unit("nodeinit", "MainPID")+"/exe").Stdout, "/opt/other/nodeinit")
	})
}

// The platforms' CRDs are not ours to carry. NODEINIT_SCHEMAS names a directory that has them, and the API server is then the judge.
func TestThePlatformsExamplesAreValid(t *testing.T) {
	s := newScenario(t, withoutManifests)
	_, problems := hclsyntax.ParseConfig([]byte(s.paste("eks", configText(""), "nodes.tf")), "nodes.tf", hcl.InitialPos)
	must(t, unless(len(problems) == 0, "%v", problems))

	schemas := os.Getenv("NODEINIT_SCHEMAS")
	if schemas != "" {
		s.kubectl("create", "--filename", schemas)
		s.kubectl("wait", "--for=condition=Established", "--filename", schemas)
	}
	for _, page := range []string{"karpenter", "kops", "cluster-api"} {
		text := s.paste(page, configText(""), page+".yaml")
		for document := range strings.SplitSeq(text, "\n---\n") {
			must(t, yaml.UnmarshalStrict([]byte(document), new(map[string]json.RawMessage)))
		}
		if schemas != "" {
			s.apply(text)
			must(t, unless(s.cluster.Apply(s.ctx, strings.Replace(text, "\nspec:\n", "\nspec:\n  unknown: 1\n", 1)) != nil, "%s: the API server accepts anything", page))
		}
	}
}

func TestDoctorExaminesTheAutoscalerAndTheDescheduler(t *testing.T) {
	s := newScenario(t, ownCluster)
	s.kubectl("create", "deployment", "autoscaler", "--replicas=0", "--image=r.example/cluster-autoscaler:v1.34.3", "--", "./cluster-autoscaler", "--balance-similar-node-groups")
	s.apply(`---
{apiVersion: v1, kind: ConfigMap, metadata: {namespace: $NAMESPACE, name: policy},
  data: {policy.yaml: "profiles: [{plugins: {deschedule: {enabled: [RemovePodsViolatingNodeTaints]}}}]"}}
---
{apiVersion: batch/v1, kind: CronJob, metadata: {namespace: $NAMESPACE, name: descheduler}, spec: {schedule: "@yearly", jobTemplate: {spec: {template: {spec: {
  restartPolicy: Never, containers: [{name: a, image: "r.example/descheduler/descheduler:v0.34.0"}], volumes: [{name: policy, configMap: {name: policy}}]}}}}}}`)
	context := strings.TrimSpace(s.kubectl("config", "current-context"))
	must(t, contains(s.nodeinit("doctor", "--context", context), "policies are in force", "give it --balancing-ignore-label=nodeinit/phase",
		"CronJob "+s.name+"/descheduler evicts the pods of a node that is on hold", "excludedTaints"))
}
