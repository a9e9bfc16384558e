package e2e

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/test/lab"
	"github.com/nodeinit/nodeinit/test/lab/registry"
)

// idleUserData leaves the machine with containerd, and with neither kubelet nor nodeinit running.
const idleUserData = "#cloud-config\n{}\n"

// images lists what containerd has for kubelet, as far as ctr's filters let through.
func (n *node) images(filters ...string) string {
	n.s.t.Helper()
	return n.run(append([]string{"ctr", "--namespace=k8s.io", "images", "list", "--quiet"}, filters...)...)
}

// wantPull waits until nodeinit status has the image, or archive, in this state and with each text in its error.
func (n *node) wantPull(image string, state api.PullState, texts ...string) (found api.Pull) {
	n.s.t.Helper()
	n.s.eventually(fmt.Sprintf("%s to be %s", image, state), func() error {
		status, _ := n.status()
		i := slices.IndexFunc(status.Pulls, func(p api.Pull) bool { return p.Image == image })
		if i < 0 {
			return fmt.Errorf("the pulls are %+v", status.Pulls)
		}
		found = status.Pulls[i]
		return errors.Join(unless(found.State == state, "it is %+v", found), contains(found.Error, texts...))
	})
	return found
}

func (n *node) awaitBoot() {
	n.s.t.Helper()
	n.run("timeout", "120", "systemctl", "is-system-running", "--wait")
}

// manifest is a DaemonSet that the cluster does not have.
func (s *scenario) manifest(name, image string, nodeSelector map[string]string) string {
	text, err := yaml.Marshal(lab.Service{Namespace: s.name, Name: name, Image: image, NodeSelector: nodeSelector, Port: 1}.DaemonSet())
	must(s.t, err)
	return "---\n" + string(text)
}

func staticPod(image string) string {
	return "apiVersion: v1\nkind: Pod\nmetadata: {name: static}\nspec: {hostNetwork: true, containers: [{name: main, image: " + image + "}]}"
}

func TestPrePullBeforeKubeletAndAfterAReboot(t *testing.T) {
	s := newScenario(t)
	filed, windows, static, svc := s.image("filed", 0), s.image("windows", 0), s.image("static", 0), s.service("cni")
	n := s.boot(withConfig("kubelet: {start: never}\nimages: {manifests: [/etc/nodeinit/daemonsets]}"),
		withFile("/etc/nodeinit/daemonsets/all.yaml", s.manifest("filed", filed, s.pool())+s.manifest("windows", windows, map[string]string{corev1.LabelOSStable: "windows"})),
		withKubeletConfig("staticPodPath", "/etc/kubernetes/manifests"), withFile("/etc/kubernetes/manifests/pod", staticPod(static)))
	for _, image := range []string{lab.PauseImage, filed, static} {
		n.wantPull(image, api.Pulled)
	}
	must(t, unless(len(n.pulls(windows))+len(n.pulls(svc.Image)) == 0, "it pulled %s", n.images()))
	n.run("systemctl", "start", "kubelet")
	n.wantReleased()

	t.Log("the next boot knows the cluster's images before kubelet runs")
	n.run("ctr", "--namespace=k8s.io", "images", "remove", svc.Image)
	must(t, n.PowerOff())
	n.powerOn()
	n.wantPull(svc.Image, api.Pulled)
}

// dockerConfig has the credentials for one of the scenario's repositories: its name, and hunter2- and its name.
func (s *scenario) dockerConfig(repository string) string {
	auth := base64.StdEncoding.EncodeToString([]byte(repository + ":hunter2-" + repository))
	return `{"auths": {"` + lab.RegistryHost + "/" + s.name + "/" + repository + `": {"auth": "` + auth + `"}}}`
}

// pullSecret creates a Secret with a repository's name and its dockerConfig.
func (s *scenario) pullSecret(repository string) {
	s.t.Helper()
	s.kubectl("create", "secret", "generic", repository, "--type=kubernetes.io/dockerconfigjson", "--from-literal=.dockerconfigjson="+s.dockerConfig(repository))
}

func TestPrivateRegistries(t *testing.T) {
	s := newScenario(t)
	for _, name := range []string{"provided", "docker", "secret"} {
		s.registry(registry.Rule{Repository: name, Username: name, Password: "hunter2-" + name})
	}
	s.pullSecret("secret")
	// Its init container never ends, so kubelet never comes to pull the image.
	secret := s.service("secret", edited(func(ds *appsv1.DaemonSet) {
		spec := &ds.Spec.Template.Spec
		spec.InitContainers = []corev1.Container{{Name: "for-ever", Image: lab.AppImage}}
		spec.ImagePullSecrets = []corev1.LocalObjectReference{{Name: "secret"}}
	}))
	provided, docker := s.image("provided", 0), s.image("docker", 0)
	pattern := lab.RegistryHost + "/" + s.name + "/provided"
	n := s.boot(
		withConfig("images: {pull: ["+provided+", "+docker+"]}"),
		withFile("/var/lib/kubelet/config.json", s.dockerConfig("docker")),
		withKubeletFlags("--image-credential-provider-config=/etc/providers.yaml --image-credential-provider-bin-dir=/opt/providers"),
		withFile("/etc/providers.yaml", `apiVersion: kubelet.config.k8s.io/v1
kind: CredentialProviderConfig
providers: [{name: lab, apiVersion: credentialprovider.kubelet.k8s.io/v1, defaultCacheDuration: 1h, matchImages: ["`+pattern+`"]}]`),
		withFile("/opt/providers/lab", `#!/bin/sh
grep -q '"image":"`+pattern+`"' && echo '{"apiVersion": "credentialprovider.kubelet.k8s.io/v1", "kind": "CredentialProviderResponse",
"cacheKeyType": "Image", "auth": {"`+pattern+`": {"username": "provided", "password": "hunter2-provided"}}}'
`))
	n.wantPull(provided, api.Pulled)
	n.wantPull(docker, api.Pulled)
	must(t, unless(n.wantPull(secret.Image, api.Pulled).LayersOnly && !strings.Contains(n.images(), secret.Image), "the pod's secret has made an image"))

	n.writeConfig("images: {pullSecrets: true}")
	s.eventually("the image", func() error { return contains(n.images(), secret.Image) })
	must(t, unless(!strings.Contains(n.run("journalctl", "--unit", "nodeinit"), "hunter2"), "a password is in the journal"))
	const noMatch = 1
	leaks := n.exec("grep", "--recursive", "hunter2", "/run/nodeinit", "/var/lib/nodeinit")
	must(t, unless(leaks.Code == noMatch, "grep for a password gives %+v", leaks))
}

func TestArchives(t *testing.T) {
	s := newScenario(t)
	builder := s.boot(withUserData(idleUserData))
	builder.awaitBoot()
	files := map[string]string{
		"oci.tar":       `tar --create --file=../$0 oci-layout index.json blobs`,
		"docker.tar.gz": `tar --create --gzip --file=../$0 manifest.json blobs`,
		"both.tar.zst":  `tar --create --zstd --file=../$0 *`,
	}
	options := []nodeOption{withConfig(`images: {archives: ["/archives/*"]}`), withFile("/archives/broken.tar", "not an archive")}
	for name, pack := range files {
		svc := s.service(name[:3], edited(func(ds *appsv1.DaemonSet) { ds.Spec.Template.Spec.Containers[0].ImagePullPolicy = corev1.PullNever }))
		builder.run(lab.BinaryPath, "pull", svc.Image)
		builder.run("sh", "-c", `cd $(mktemp -d) && ctr -n k8s.io images export --local ../a.tar $1 && tar --extract --file=../a.tar && `+pack, name, svc.Image)
		content, err := os.ReadFile(builder.Path("/tmp/" + name))
		must(t, err)
		options = append(options, withFile("/archives/"+name, string(content)))
		if name == "oci.tar" {
			byDigest := strings.TrimSpace(builder.images(`name~="` + strings.TrimSuffix(svc.Image, ":1") + `@"`))
			s.service("by-digest", edited(func(ds *appsv1.DaemonSet) {
				container := &ds.Spec.Template.Spec.Containers[0]
				container.Image, container.ImagePullPolicy = byDigest, corev1.PullNever
			}))
		}
	}

	n := s.boot(append(options, withUserData(idleUserData))...)
	n.awaitBoot()
	result := n.nodeinit("pull")
	must(t, unless(result.Code == 1, "got %+v", result))
	must(t, contains(result.Stdout+result.Stderr, "imported /archives/oci.tar", "imported /archives/docker.tar.gz", "imported /archives/both.tar.zst", "missing: /archives/broken.tar"))
	checked := n.run("ctr", "--namespace=k8s.io", "images", "check")
	must(t, unless(strings.Contains(checked, "true") && !strings.Contains(checked, "false"), "not all is unpacked:\n%s", checked))

	n.run(lab.BinaryPath, "install", "--start")
	n.wantPull("/archives/both.tar.zst", api.PullPresent)
	n.wantReleased()
	for _, svc := range s.daemonSets {
		must(t, unless(len(n.pulls(svc.Image)) == 0, "%s was pulled", svc.Image))
	}
}

func TestAPullGoesOnWhereItStopped(t *testing.T) {
	const size = 12 << 20
	s := newScenario(t)
	big, good := s.image("big", size), s.image("good", 0)
	s.registry(registry.Rule{Repository: "big", BytesPerSecond: size / 24})
	s.registry(registry.Rule{Repository: "bad", Status: http.StatusInternalServerError})
	n := s.boot(withConfig("kubelet: {start: never}\nimages: {engine: cri, concurrency: 1, pull: [" + s.image("bad", 0) + ", " + good + ", " + big + "]}"))
	n.wantPull(good, api.Pulled)
	var restarted time.Time
	for i, unit := range []string{"containerd", "nodeinit"} {
		s.eventually("a download", func() error {
			open := func(r registry.Request) bool { return r.Kind == "blobs" && r.End.IsZero() && r.Start.After(restarted) }
			return unless(slices.ContainsFunc(n.pulls(big), open), "the requests are %+v", n.pulls(big))
		})
		s.eventually("more of the image", func() error {
			p := n.wantPull(big, api.Pulling)
			return unless(p.Downloaded > p.Size-size+int64(i+1)*size/4 && p.Size > size, "it is at %+v", p.Progress)
		})
		restarted = time.Now()
		n.run("systemctl", "restart", unit)
	}
	must(t, contains(n.wantPull(big, api.Pulled).EngineReason, "images.engine is cri"))
	resumed := slices.DeleteFunc(n.pulls(big), func(r registry.Request) bool { return r.Status != http.StatusPartialContent })
	must(t, unless(len(resumed) == 2 && resumed[1].Bytes < size*6/10, "the requests are %+v", n.pulls(big)))
	leases := n.run("ctr", "--namespace=k8s.io", "leases", "list", "--quiet")
	must(t, unless(strings.Count(leases, "nodeinit") <= 1, "besides the bad image's, the leases are:\n%s", leases))
}

func TestImagesAndKubeletsGarbageCollection(t *testing.T) {
	s := newScenario(t)
	svc := s.service("cni", unready, edited(func(ds *appsv1.DaemonSet) { ds.Spec.Template.Spec.PriorityClassName = "system-node-critical" }))
	later := s.service("later", intolerant, notAwaited)
	huge, unwanted := s.image("huge", 80<<20), s.image("unwanted", 0)
	s.registry(registry.Rule{Repository: "huge", BytesPerSecond: 1 << 20})
	n := s.boot(withUserData(idleUserData), withConfig(noWindow+"images: {pull: ["+huge+"]}"),
		withKubeletConfig("imageGCHighThresholdPercent", 75), withKubeletConfig("imageGCLowThresholdPercent", 60), withKubeletConfig("imageMinimumGCAge", "1ms"),
		withKubeletConfig("evictionHard", map[string]string{"imagefs.available": "30%"}), withKubeletConfig("evictionPressureTransitionPeriod", "1s"))
	disk, err := n.AttachDisk(s.ctx, "images", 256<<20)
	must(t, err)
	n.awaitBoot()
	n.run("sh", "-c", `systemctl stop containerd && mount "$0" /var/lib/containerd && systemctl start containerd`, disk)
	n.run(lab.BinaryPath, "pull", unwanted)
	n.run(lab.BinaryPath, "install", "--start")

	n.wantPull(huge, api.PullFailed, "kubelet frees space from 70%")
	n.wantPull(later.Image, api.Pulled)
	svc.wantReady(n, false)
	s.eventually("the pins", func() error { return contains(n.pinned(), later.Image, svc.Image) })

	t.Log("kubelet removes what it can from a full disk")
	n.run("fallocate", "--length=160M", "/var/lib/containerd/filler")
	s.eventually("the garbage collection", func() error { return unless(!strings.Contains(n.images(), unwanted), "%s is still there", unwanted) })
	s.consistently("the pinned image to stay", 2*time.Second, func() error { return contains(n.images(), later.Image) })
	n.run("rm", "/var/lib/containerd/filler")

	svc.setReady(n, true)
	later.wantReady(n, true)
	s.eventually("only the sandbox image to be pinned", func() error {
		now := n.pinned()
		return errors.Join(contains(now, lab.PauseImage), unless(!strings.Contains(now, s.name), "the pins are %s", now))
	})
}

func TestPullAndPlanByHand(t *testing.T) {
	s := newScenario(t)
	image, filed, missing := s.image("slow", 4<<20), s.image("filed", 0), lab.RegistryHost+"/missing:1"
	s.registry(registry.Rule{Repository: "slow", BytesPerSecond: 1 << 20})
	fluentd := s.service("fluentd", intolerant)
	n := s.boot(withUserData(idleUserData), withFile("/ds.yaml", s.manifest("filed", filed, s.pool())))
	n.awaitBoot()

	onTerminal := n.run("env", "TERM=xterm", "script", "--quiet", "--return", "--command", "nodeinit pull "+image, "/dev/null")
	must(t, contains(onTerminal, "pulling  [##", "% of ", "pulled   "+image))
	result := n.nodeinit("pull", "-o", "json", "-f", "/ds.yaml", image, missing)
	var results struct{ Pulls []api.Pull }
	must(t, json.Unmarshal([]byte(result.Stdout), &results))
	must(t, unless(result.Code == 1 && len(results.Pulls) == 4, "got %+v", result))
	must(t, contains(result.Stderr, "1 of 4 are missing: "+missing, "present "+image, "pulled "+filed, "pulled "+lab.PauseImage))
	must(t, unless(n.unit("kubelet", "ActiveState") == "inactive" && n.images(`labels."nodeinit/pre-pull"`) == "", "pull started kubelet, or left a pin"))

	t.Log("plan asks the cluster as the node, and its Kustomize patch works")
	n.run(lab.BinaryPath, "install", "--start")
	n.wantReleased()
	plan := func() lab.Result {
		return n.nodeinit("plan", "--labels", poolLabel+"="+s.name+",karpenter.sh/nodepool=a")
	}
	_, patches, found := strings.Cut(plan().Stdout, "\npatches:")
	must(t, unless(found, "plan printed %+v", plan()))
	dir := t.TempDir()
	source, err := json.Marshal(fluentd.object)
	must(t, errors.Join(err, os.WriteFile(dir+"/ds.json", source, 0o644), os.WriteFile(dir+"/kustomization.yaml", []byte("resources: [ds.json]\npatches:"+patches), 0o644)))
	s.kubectl("apply", "--kustomize", dir)
	s.eventually("plan to be content", func() error {
		result := plan()
		return errors.Join(contains(result.Stdout, fluentd.Image), unless(!strings.Contains(result.Stderr, fluentd.ID()), "it warns: %s", result.Stderr))
	})
}

func TestARuntimeWithASnapshotterOfItsOwn(t *testing.T) {
	const (
		discard = "[plugins.\"io.containerd.grpc.v1.cri\".containerd]\ndiscard_unpacked_layers = true\n"
		runtime = "[plugins.\"io.containerd.grpc.v1.cri\".containerd.runtimes.other]\nruntime_type = \"io.containerd.runc.v2\"\nsnapshotter = \"native\"\n"
	)
	t.Parallel()
	for name, earlier := range map[string]bool{"on an empty disk": false, "with a shared layer discarded": true} {
		t.Run(name, func(t *testing.T) {
			s := newScenario(t)
			s.apply("{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: $NAMESPACE}, handler: other}")
			svc := s.service("vm-agent", edited(func(ds *appsv1.DaemonSet) {
				ds.Spec.Template.Spec.RuntimeClassName, ds.Spec.Template.Annotations = &s.name, map[string]string{"io.containerd.cri.runtime-handler": "other"}
			}))
			n := s.boot(withUserData(idleUserData), withConfig("kubelet: {start: never}\nimages: {pull: ["+svc.Image+"]}"))
			n.awaitBoot()
			configure := func(text string) {
				n.run("sh", "-c", `printf %s "$0" >>/etc/containerd/config.toml && systemctl restart containerd`, text)
			}
			collectGarbage := func() {
				n.run("sh", "-c", "ctr -n k8s.io leases create --id gc && ctr -n k8s.io leases delete --sync gc")
			}
			if configure(discard); earlier {
				n.run(lab.BinaryPath, "pull", s.image("other", 0))
				collectGarbage()
			}
			configure(runtime)
			n.run(lab.BinaryPath, "install", "--start")
			n.wantPull(svc.Image, api.Pulled)
			n.wantPull(lab.PauseImage, api.Pulled)
			collectGarbage()
			n.run("systemctl", "start", "kubelet")
			n.wantReleased("services are healthy")
		})
	}
}

func TestPlanTakesANamespace(t *testing.T) {
	s := newScenario(t)
	chart := strings.Replace(s.manifest("fluentd", lab.AppImage, nil), "  namespace: "+s.name+"\n", "", 1)
	path := filepath.Join(t.TempDir(), "config.yaml")
	must(t, os.WriteFile(path, []byte(configText("daemonSets: {require: [logging/fluentd]}")), 0o600))
	out, err := s.cluster.Run(s.ctx, chart, s.binary(), "plan", "--config", path, "-n", "logging", "-f", "-")
	must(t, errors.Join(err, contains(out, "logging/fluentd   1 image   required")))
}
