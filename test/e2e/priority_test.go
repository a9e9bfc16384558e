package e2e

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/test/lab"
	"github.com/nodeinit/nodeinit/test/lab/registry"
)

// wantLinkFreeFor fails if a large image's layers were flowing when the last layer of an urgent one ended.
func (n *node) wantLinkFreeFor(urgent string, others ...string) {
	n.s.t.Helper()
	last := slices.MaxFunc(n.pulls(urgent), func(a, b registry.Request) int { return a.Bytes - b.Bytes })
	for _, other := range others {
		for _, r := range n.pulls(other) {
			if r.Kind == "blobs" && r.Start.Before(last.End.Add(-time.Second)) && (r.End.IsZero() || r.End.After(last.End)) {
				n.s.t.Errorf("%+v went on beside %+v", r, last)
			}
		}
	}
}

func TestAPrePullGivesWay(t *testing.T) {
	t.Parallel()
	for _, engine := range []string{"auto", "cri"} {
		t.Run(engine, func(t *testing.T) {
			s := newScenario(t)
			var large []string
			for _, name := range []string{"a", "b", "c", "d"} {
				large = append(large, s.image(name, 40<<20))
			}
			cni, app := s.image("cni", 6<<20), s.image("app", 6<<20)
			s.service("cni", runs(cni))
			n := s.boot(withLink(16), withConfig("images: {engine: "+engine+", pull: ["+strings.Join(large, ", ")+"]}"))
			n.wantReleased("services are healthy")
			n.wantLinkFreeFor(cni, large...)

			t.Log("and to kubelet's pull for a pod")
			n.awaitDownload(large[0], 1)
			s.crowd(1, func(spec *corev1.PodSpec) { spec.Containers[0].Image = app }).wantRunning()
			n.wantLinkFreeFor(app, large...)
			must(t, unless(n.wantPull(large[0], api.Pulling).Attempts == 1, "giving way has cost an attempt"))

			t.Log("an image that is dropped while nodeinit is stopped leaves nothing")
			n.run("systemctl", "stop", "nodeinit")
			n.writeConfig("images: {pull: []}")
			n.run("systemctl", "start", "nodeinit")
			n.wantNoLeftovers()
		})
	}
}

func TestMirrorsAreAskedAsContainerdWould(t *testing.T) {
	s := newScenario(t)
	var status, asked atomic.Int32
	listener, err := s.cluster.Listen(lab.ControlPlaneIP + ":0")
	must(t, err)
	mirror := &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if asked.Add(1); status.Load() != 0 {
			w.WriteHeader(int(status.Load()))
			return
		}
		if strings.Contains(r.URL.Path, "/slow/blobs/") {
			time.Sleep(8 * time.Second)
		}
		r.Header.Set("User-Agent", "mirror")
		s.cluster.Registry.ServeHTTP(w, r)
	})}}
	mirror.Start()
	defer mirror.Close()
	const own = "/etc/containerd/certs.d/" + lab.RegistryHost
	n := s.idleNode()
	n.pull(lab.AppImage)
	n.writeFile("/etc/containerd/certs.d/_default/hosts.toml", "server = \"http://"+lab.ControlPlaneIP+":5000\"\n[host.\""+mirror.URL+"\"]\n")
	n.run("rm", "--recursive", own)

	slow := s.image("slow", 5<<20)
	n.wantPulledBy(api.OwnEngine, slow, "")
	pastMirror := slices.ContainsFunc(n.pulls(slow), func(r registry.Request) bool { return r.UserAgent != "mirror" })
	must(t, unless(!pastMirror && len(n.pulls(slow)) > 0, "the requests are %+v", n.pulls(slow)))

	t.Log("a mirror that fails is passed over, and is not taken for one that throttles")
	status.Store(http.StatusServiceUnavailable)
	before, failing := asked.Load(), s.image("failing", 5<<20)
	got := n.pull(failing)[0]
	must(t, unless(got.State == api.Pulled && got.Engine == api.OwnEngine && got.Attempts == 1 && asked.Load() > before, "got %+v", got))
	s.registry(registry.Rule{Repository: "down", Status: http.StatusServiceUnavailable})
	must(t, contains(n.pull(s.image("down", 0))[0].Error, "503 Service Unavailable"))
}

// Spegel advertises a blob only if it has this label when it is committed.
func TestADownloadHasItsSourceLabelFromTheStart(t *testing.T) {
	s := newScenario(t)
	image := s.imageOf("slow", s.layer(regular("a", noise(3<<20))))
	n := s.idleNode()
	n.pull(lab.AppImage)
	s.registry(registry.Rule{Repository: "slow", BytesPerSecond: 50 << 10})
	count := func(filter ...string) int {
		return len(strings.Fields(n.run(append([]string{"ctr", "--namespace=k8s.io", "content", "list", "--quiet"}, filter...)...)))
	}
	before := count()
	n.start(lab.BinaryPath, "pull", image)
	s.eventually("the index, the manifest and the config", func() error { return unless(count() == before+3, "there are %d blobs", count()) })
	must(t, unless(count(`labels."containerd.io/distribution.source.`+lab.RegistryHost+`"`) == before+3, "one has no label"))
}

func TestADownloadCountsOnlyTheMissingLayersAgainstTheDisk(t *testing.T) {
	s := newScenario(t)
	baked := s.layer(regular("baked", noise(40<<20)))
	n := s.idleNode()
	disk, err := n.AttachDisk(s.ctx, "images", 192<<20)
	must(t, err)
	n.run("sh", "-c", `systemctl stop containerd && mount "$0" /var/lib/containerd && systemctl start containerd`, disk)
	n.wantPulledBy(api.OwnEngine, s.imageOf("baked", baked), "")
	n.wantPulledBy(api.OwnEngine, s.imageOf("update", baked, s.layer(regular("update", noise(1<<20)))), "")
	tooLarge := s.image("large", 40<<20)
	must(t, errors.Join(contains(n.pull(tooLarge)[0].Error, "no room"), unless(n.received(tooLarge) < 1<<20, "its layer was downloaded")))
}
