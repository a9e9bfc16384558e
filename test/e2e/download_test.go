package e2e

import (
	"archive/tar"
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/klauspost/compress/zstd"
	"github.com/opencontainers/go-digest"
	oci "github.com/opencontainers/image-spec/specs-go/v1"
	appsv1 "k8s.io/api/apps/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/test/lab"
	"github.com/nodeinit/nodeinit/test/lab/registry"
)

const downloadProcess = "^/proc/self/exe download"

// signalDownload is a command that signals nodeinit's download process on a node.
func signalDownload(signal string) string {
	return "pkill -" + signal + " --full '" + downloadProcess + "'"
}

func runs(image string) serviceOption {
	return edited(func(ds *appsv1.DaemonSet) { ds.Spec.Template.Spec.Containers[0].Image = image })
}

func (s *scenario) idleNode(options ...nodeOption) *node {
	n := s.boot(append(options, withUserData(idleUserData))...)
	n.awaitBoot()
	return n
}

// pull runs nodeinit pull, which may fail.
func (n *node) pull(images ...string) []api.Pull {
	n.s.t.Helper()
	var results struct{ Pulls []api.Pull }
	must(n.s.t, json.Unmarshal([]byte(n.nodeinit(append([]string{"pull", "-o", "json"}, images...)...).Stdout), &results))
	return results.Pulls
}

func (n *node) wantPulledBy(engine api.Engine, image, reason string) {
	n.s.t.Helper()
	got := n.pull(image)[0]
	must(n.s.t, unless(got.State == api.Pulled && got.Engine == engine && strings.Contains(got.EngineReason, reason), "got %+v, want %s and %q", got, engine, reason))
}

// wantNoLeftovers waits for the download process to end, and its leases to go.
func (n *node) wantNoLeftovers() {
	n.s.t.Helper()
	n.s.eventually("the pulls to leave nothing behind", func() error {
		leases := n.run("ctr", "--namespace=k8s.io", "leases", "list", "--quiet")
		process := n.exec("pgrep", "--full", downloadProcess)
		const noMatch = 1
		return unless(!strings.Contains(leases, "nodeinit-") && process.Code == noMatch, "the leases are %q, and pgrep gives %+v", leases, process)
	})
}

// received counts the bytes of blobs that the node has got for these images.
func (n *node) received(images ...string) (total int) {
	for _, image := range images {
		for _, r := range n.pulls(image) {
			if r.Kind == "blobs" && r.Status/100 == 2 {
				total += r.Bytes
			}
		}
	}
	return total
}

func (n *node) awaitDownload(image string, atLeast int64) {
	n.s.t.Helper()
	n.s.eventually("a part of "+image, func() error {
		p := n.wantPull(image, api.Pulling)
		return unless(p.Downloaded >= atLeast, "it is at %+v", p.Progress)
	})
}

type entry struct {
	tar.Header
	content string
}

func (s *scenario) archive(entries ...entry) []byte {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, e := range entries {
		e.Size, e.ModTime = int64(len(e.content)), time.Unix(1e9, 0)
		must(s.t, w.WriteHeader(&e.Header))
		_, err := w.Write([]byte(e.content))
		must(s.t, err)
	}
	must(s.t, w.Close())
	return archive.Bytes()
}

func (s *scenario) layer(entries ...entry) registry.Layer {
	layer, err := registry.NewLayer(s.archive(entries...))
	must(s.t, err)
	return layer
}

func (s *scenario) imageOf(name string, layers ...registry.Layer) string {
	image, err := s.cluster.PushImage(s.ctx, s.name+"/"+name, layers...)
	must(s.t, err)
	return image
}

func regular(name, content string) entry { return entry{tar.Header{Name: name, Mode: 0o644}, content} }

func noise(size int) string {
	data := make([]byte, size)
	rand.Read(data)
	return string(data)
}

func TestADownloadLeavesContainerdAsItsOwnPullWould(t *testing.T) {
	s := newScenario(t)
	second, third := s.archive(regular("large", noise(9<<20))), s.archive(regular(".wh.large", ""))
	encoder, err := zstd.NewWriter(nil)
	must(t, err)
	empty := s.layer()
	image := s.imageOf("odd", empty,
		registry.Layer{Data: encoder.EncodeAll(second, nil), DiffID: digest.FromBytes(second), MediaType: oci.MediaTypeImageLayerZstd}, empty,
		registry.Layer{Data: third, DiffID: digest.FromBytes(third), MediaType: oci.MediaTypeImageLayer},
	)
	const describe = `ctr -n k8s.io snapshots ls; ctr -n k8s.io images ls; ctr -n k8s.io content ls | awk '{print $1, $2, $NF}' | tr ', ' '\n' | sort`
	var described []string
	for i, options := range [][]nodeOption{{withConfig("images: {engine: cri}")}, {withIgzip}} {
		n := s.idleNode(options...)
		must(t, contains(n.run(lab.BinaryPath, "pull", image), []string{"by containerd", "by nodeinit"}[i]))
		n.wantNoLeftovers()
		n.run("sh", "-c", "ctr -n k8s.io leases create --id gc && ctr -n k8s.io leases delete --sync gc")
		described = append(described, n.run("sh", "-ec", describe))
	}
	must(t, contains(described[0], image, "Committed"))
	if diff := cmp.Diff(strings.Split(described[0], "\n"), strings.Split(described[1], "\n")); diff != "" {
		t.Errorf("the node differs from containerd's own (-want +got):\n%s", diff)
	}
}

func TestOddRegistries(t *testing.T) {
	const size = 20 << 20
	s := newScenario(t)
	n := s.idleNode(withFile("/var/lib/kubelet/config.json", `{"auths": {"`+lab.RegistryHost+`": {"username": "u", "password": "p"}}}`))
	n.pull(lab.AppImage) // All images have its layer.
	try := func(name string, rule registry.Rule, want api.Engine, reason string) []registry.Request {
		t.Helper()
		image := s.image(name, size)
		rule.Repository = name
		s.registry(rule)
		n.wantPulledBy(want, image, reason)
		must(t, unless(n.received(image) < size*105/100 || rule.BytesPerSecond == 0, "%s: %d bytes came for %d", name, n.received(image), size))
		return slices.DeleteFunc(n.pulls(image), func(r registry.Request) bool { return r.Kind != "blobs" })
	}
	count := func(requests []registry.Request, status int) int {
		return len(slices.DeleteFunc(slices.Clone(requests), func(r registry.Request) bool { return r.Status != status }))
	}

	requests := try("plain", registry.Rule{BytesPerSecond: 4 << 20}, api.OwnEngine, "")
	must(t, unless(count(requests, http.StatusPartialContent) == 5 && requests[6].Start.Before(requests[1].End), "the ranges did not overlap: %+v", requests))
	for name, rule := range map[string]registry.Rule{"whole": {IgnoreRange: true}, "wrong": {WrongRange: true}} {
		rule.BytesPerSecond = 16 << 20
		requests = try(name, rule, api.OwnEngine, "")
		must(t, unless(len(requests) <= 7 && requests[1].Bytes > size, "%s: the first stream did not read on: %+v", name, requests))
	}

	t.Log("a CDN gets no credentials, and the registry is asked again only for a signature that has expired")
	cdn, err := s.cluster.Listen(lab.ControlPlaneIP + ":0")
	must(t, err)
	server := &httptest.Server{Listener: cdn, Config: &http.Server{Handler: s.cluster.Registry}}
	server.Start()
	defer server.Close()
	requests = try("cdn", registry.Rule{Username: "u", Password: "p", CDN: server.URL, SignedFor: time.Hour, BytesPerSecond: 4 << 20}, api.OwnEngine, "")
	leaked := slices.ContainsFunc(requests, func(r registry.Request) bool { return r.Signed && r.Authorized })
	must(t, unless(!leaked && count(requests, http.StatusTemporaryRedirect) == 2, "the requests are %+v", requests))
	requests = try("expiring", registry.Rule{CDN: server.URL, SignedFor: 1500 * time.Millisecond, Delay: time.Second, BytesPerSecond: 4 << 20}, api.OwnEngine, "")
	must(t, unless(count(requests, http.StatusForbidden) > 0, "no signature expired: %+v", requests))

	t.Log("a 429 lowers the number of streams")
	requests = try("busy", registry.Rule{MostStreams: 2, RetryAfter: time.Second, BytesPerSecond: 8 << 20}, api.OwnEngine, "")
	must(t, unless(count(requests, http.StatusTooManyRequests) > 0, "there was no 429: %+v", requests))

	t.Log("a long Retry-After is waited out, with no request through containerd meanwhile")
	limited := s.image("limited", 0)
	lift := s.registry(registry.Rule{Repository: "limited", Status: http.StatusTooManyRequests, RetryAfter: 6 * time.Second})
	pull := n.start(lab.BinaryPath, "pull", limited)
	s.eventually("a 429", func() error { return unless(count(n.pulls(limited), http.StatusTooManyRequests) > 0, "there is none") })
	lift()
	must(t, contains(pull.Wait().Stdout, "429 Too Many Requests", "by nodeinit"))
	requests = n.pulls(limited)
	must(t, unless(requests[1].Start.Sub(requests[0].Start) > 6*time.Second, "the requests are %+v", requests))
	n.wantNoLeftovers()
}

func TestADownloadWithAWrongDigest(t *testing.T) {
	s := newScenario(t)
	lying := s.layer(regular("a", "a"))
	lying.DiffID = digest.FromString("something else")
	s.registry(registry.Rule{Repository: "corrupt", Corrupt: true})
	n := s.idleNode()
	n.pull(lab.AppImage)
	before := n.run("ctr", "--namespace=k8s.io", "snapshots", "list")
	for _, got := range n.pull(s.image("corrupt", 5<<20), s.imageOf("lying", lying)) {
		must(t, unless(got.State == api.PullFailed, "got %+v", got))
	}
	n.wantNoLeftovers()
	s.eventually("no new snapshot", func() error {
		after := n.run("ctr", "--namespace=k8s.io", "snapshots", "list")
		return unless(after == before, "the snapshots are:\n%s", after)
	})

	t.Log("containerd does not go on from bytes that are wrong")
	s.registry(registry.Rule{Repository: "garbled", Garble: true, BytesPerSecond: 8 << 20})
	got := n.pull(s.image("garbled", 12<<20))[0]
	must(t, unless(got.State == api.Pulled && got.Engine == api.CRIEngine, "got %+v", got))
}

func TestWhichDownloadsAreLeftToContainerd(t *testing.T) {
	const cri = `[plugins."io.containerd.grpc.v1.cri"`
	s := newScenario(t)
	n := s.idleNode()
	config := n.readFile("/etc/containerd/config.toml")
	for i, c := range []struct {
		more, reason string
		by           api.Engine
	}{
		{cri + ".registry.configs.\"r.example\".auth]\nusername = \"u\"\n", "registry.configs", api.CRIEngine},
		{cri + ".containerd]\nsnapshotter = \"native\"\ndiscard_unpacked_layers = true\n", "", api.OwnEngine},
	} {
		n.writeFile("/etc/containerd/config.toml", config+c.more)
		n.run("systemctl", "restart", "containerd")
		n.wantPulledBy(c.by, s.image(fmt.Sprint("image-", i), 0), c.reason)
	}

	n.writeFile("/etc/containerd/config.toml", config+cri+".containerd]\ndiscard_unpacked_layers = true\n")
	n.run("systemctl", "restart", "containerd")
	foreign := s.layer(regular("a", "a"))
	foreign.MediaType = oci.MediaTypeImageLayerNonDistributableGzip //nolint:staticcheck // Registries still serve such layers.
	n.wantPulledBy(api.CRIEngine, s.imageOf("foreign", foreign), "foreign layer")

	t.Log("discard_unpacked_layers applies to nodeinit's downloads too")
	own := s.layer(regular("b", "b"))
	n.wantPulledBy(api.OwnEngine, s.imageOf("discarded", own), "")
	n.run("sh", "-c", "ctr -n k8s.io leases create --id gc && ctr -n k8s.io leases delete --sync gc")
	must(t, unless(!strings.Contains(n.run("ctr", "--namespace=k8s.io", "content", "list", "--quiet"), digest.FromBytes(own.Data).String()), "the layer is kept"))
}

func TestADownloadUsesContainerdsProxyAndCertificates(t *testing.T) {
	s := newScenario(t)
	var proxied atomic.Int32
	proxy, proxyErr := s.cluster.Listen(lab.ControlPlaneIP + ":0")
	mirror, mirrorErr := s.cluster.Listen(lab.ControlPlaneIP + ":0")
	must(t, errors.Join(proxyErr, mirrorErr))
	plain := &httptest.Server{Listener: proxy, Config: &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Host == "behind-proxy.test" && r.Header.Get("X-Site") == "a" && strings.HasPrefix(r.UserAgent(), "nodeinit/") {
			proxied.Add(1)
		}
		s.cluster.Registry.ServeHTTP(w, r)
	})}}
	plain.Start()
	defer plain.Close()
	secure := &httptest.Server{Listener: mirror, Config: &http.Server{Handler: s.cluster.Registry}}
	ca, err := s.cluster.StartTLS(secure)
	must(t, err)
	defer secure.Close()

	const hosts = "/etc/containerd/certs.d/" + lab.RegistryHost + "/hosts.toml"
	n := s.idleNode(withFile("/etc/systemd/system/containerd.service.d/proxy.conf", "[Service]\nEnvironment=HTTP_PROXY="+plain.URL+"\n"),
		withFile(hosts, "[host.\"http://behind-proxy.test\"]\nheader = {x-site = \"a\"}\n"))
	n.wantPulledBy(api.OwnEngine, s.image("proxied", 0), "")
	must(t, unless(proxied.Load() >= 4, "%d requests came through the proxy, with the header", proxied.Load()))

	n.writeFile("/etc/site-ca.crt", ca)
	n.writeFile(hosts, "[host.\""+secure.URL+"\"]\nca = \"/etc/site-ca.crt\"\n")
	n.wantPulledBy(api.OwnEngine, s.image("secure", 5<<20), "")

	n.writeFile(hosts, "[host.\""+secure.URL+"\"]\ncapabilities = [\"unknown\"]\n")
	must(t, contains(n.pull(s.image("unreadable", 0))[0].EngineReason, "cannot read the hosts.toml"))

	t.Log("containerd 1.7 may ignore a file that has no host table, and nodeinit must not be the only one to heed it")
	n.writeFile(hosts, "server = \""+secure.URL+"\"\nca = \"/etc/site-ca.crt\"\n")
	bare := s.image("bare", 0)
	must(t, unless(n.pull(bare)[0].State == api.Pulled || len(n.pulls(bare)) == 0, "only nodeinit has asked that host"))
}

func TestNoByteIsDownloadedTwice(t *testing.T) {
	const size = 12 << 20
	t.Parallel()
	for _, first := range []api.Engine{api.OwnEngine, api.CRIEngine} {
		t.Run(string(first)+" first", func(t *testing.T) {
			s := newScenario(t)
			shared := s.layer(regular("shared", noise(size)))
			var images []string
			for _, name := range []string{"a", "b", "kubelets"} {
				images = append(images, s.imageOf(name, shared, s.layer(regular(name, noise(size/4)))))
			}
			s.registry(registry.Rule{BytesPerSecond: map[api.Engine]int{api.OwnEngine: 400 << 10, api.CRIEngine: 1200 << 10}[first]})
			n := s.boot(withConfig("daemonSets: {discover: false}"))
			n.wantReleased()
			byKubelet := func() (all []*service) {
				for i, image := range []string{images[0], images[2]} {
					all = append(all, s.service(fmt.Sprint("svc-", i), notAwaited, runs(image)))
				}
				return all
			}
			var services []*service
			if first == api.CRIEngine {
				services = byKubelet()
				s.eventually("kubelet's download", func() error { return unless(len(n.pulls(images[0]))+len(n.pulls(images[2])) > 4, "it has not begun") })
			}
			n.writeConfig("images: {pull: [" + images[0] + ", " + images[1] + "]}")
			n.run("systemctl", "reload", "nodeinit")
			if first == api.OwnEngine {
				n.awaitDownload(images[0], 1)
				services = byKubelet()
			}
			for _, svc := range services {
				svc.wantReady(n, true)
			}
			must(t, unless(n.wantPull(images[1], api.Pulled).Engine == api.OwnEngine, "nodeinit has left it to containerd"))
			if want := size + 3*size/4; n.received(images...) > want*105/100 {
				t.Errorf("%d bytes came for %d: %+v", n.received(images...), want, n.pulls(""))
			}
			n.wantNoLeftovers()
		})
	}
}

func TestADownloadThatIsCutOff(t *testing.T) {
	const size = 16 << 20
	t.Parallel()
	command := func(text string) func(*node) { return func(n *node) { n.run("sh", "-c", text) } }
	for name, fault := range map[string]func(*node){
		"killed":                  command(signalDownload("KILL")),
		"killed with its parent":  command("systemctl kill --signal=KILL nodeinit"),
		"stopped with its parent": command("systemctl kill --signal=STOP nodeinit"),
		"by containerd's restart": command("systemctl restart containerd"),
		"by a power cut":          func(n *node) { n.reboot() },
	} {
		t.Run(name, func(t *testing.T) {
			s := newScenario(t)
			image := s.image("large", size)
			fast := s.registry(registry.Rule{Repository: "large", BytesPerSecond: 300 << 10})
			svc := s.service("cni", runs(image))
			n := s.idleNode()
			n.pull(lab.AppImage) // All images have its layer.
			n.run(lab.BinaryPath, "install", "--start")
			n.awaitDownload(image, 8<<20)
			fast()
			cutOff := time.Now()
			fault(n)
			svc.wantReady(n, true)
			if name == "stopped with its parent" {
				n.run("systemctl", "kill", "--signal=CONT", "nodeinit")
			}
			n.wantReleased()
			n.wantNoLeftovers()
			again := slices.ContainsFunc(n.pulls(image), func(r registry.Request) bool { return r.Start.After(cutOff) && r.From == 0 && r.Bytes > 1<<20 })
			must(t, unless(!again, "the download began again: %+v", n.pulls(image)))
			must(t, contains(n.run("ctr", "--namespace=k8s.io", "images", "check", "name=="+image), " complete (3/3)", "true"))
		})
	}
}

// The image is far larger unpacked than its manifest lets nodeinit reckon.
func TestAnImageThatUnpacksPastTheDisk(t *testing.T) {
	s := newScenario(t)
	image := s.imageOf("zeros", s.layer(regular("zeros", string(make([]byte, 96<<20)))))
	n := s.idleNode()
	disk, err := n.AttachDisk(s.ctx, "images", 64<<20)
	must(t, err)
	n.run("sh", "-c", `systemctl stop containerd && mount "$0" /var/lib/containerd && systemctl start containerd`, disk)
	must(t, unless(n.pull(image)[0].State == api.PullFailed && !strings.Contains(n.images(), image), "there is an image"))
	n.wantNoLeftovers()
	s.eventually("containerd to collect the garbage", func() error {
		used := strings.Fields(n.run("du", "-sm", "/var/lib/containerd"))[0]
		return unless(len(used) == 1, "it holds %s MB", used)
	})
	n.wantPulledBy(api.OwnEngine, s.image("small", 1<<20), "")
}
