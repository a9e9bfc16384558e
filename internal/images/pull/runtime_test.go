package pull

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/util/version"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/nodeinit/nodeinit/internal/api"
)

type fakeCRI struct {
	cri.UnimplementedRuntimeServiceServer
	cri.UnimplementedImageServiceServer
	hanging chan struct{} // closed when the pull of "hangs" begins
}

func (*fakeCRI) ListContainers(_ context.Context, r *cri.ListContainersRequest) (*cri.ListContainersResponse, error) {
	// The annotation takes the answer past gRPC's default limit.
	list := []*cri.Container{{Id: "running", Annotations: map[string]string{"big": strings.Repeat("x", 5<<20)}}}
	if r.GetFilter().GetState().GetState() != cri.ContainerState_CONTAINER_RUNNING {
		list = append(list, &cri.Container{Id: "exited"})
	}
	return &cri.ListContainersResponse{Containers: list}, nil
}

// ContainerStatus is as after the clock has been set back.
func (*fakeCRI) ContainerStatus(context.Context, *cri.ContainerStatusRequest) (*cri.ContainerStatusResponse, error) {
	return &cri.ContainerStatusResponse{Status: &cri.ContainerStatus{StartedAt: time.Now().Add(time.Hour).UnixNano()}}, nil
}

func (*fakeCRI) ImageStatus(_ context.Context, r *cri.ImageStatusRequest) (*cri.ImageStatusResponse, error) {
	if short(r.GetImage().GetImage()) == "present" {
		return &cri.ImageStatusResponse{Image: &cri.Image{Id: "sha256:1"}}, nil
	}
	return &cri.ImageStatusResponse{}, nil
}

func (*fakeCRI) Status(context.Context, *cri.StatusRequest) (*cri.StatusResponse, error) {
	return &cri.StatusResponse{}, nil
}

func (*fakeCRI) ImageFsInfo(context.Context, *cri.ImageFsInfoRequest) (*cri.ImageFsInfoResponse, error) {
	return &cri.ImageFsInfoResponse{}, nil
}

func (f *fakeCRI) PullImage(ctx context.Context, r *cri.PullImageRequest) (*cri.PullImageResponse, error) {
	switch r.GetImage().GetImage() {
	case "docker.io/library/new:latest":
		return &cri.PullImageResponse{}, nil
	case "hangs":
		close(f.hanging)
		<-ctx.Done()
	}
	return nil, status.Error(codes.Unknown, "no space left on device")
}

func (f *fakeCRI) serve(t *testing.T, socket string) *grpc.Server {
	t.Helper()
	l, err := new(net.ListenConfig).Listen(t.Context(), "unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	s := grpc.NewServer()
	cri.RegisterRuntimeServiceServer(s, f)
	cri.RegisterImageServiceServer(s, f)
	go func() { _ = s.Serve(l) }() // It fails only once stopped.
	t.Cleanup(s.Stop)
	return s
}

// dialTemp returns a client of two sockets that do not exist yet, and whose names are no valid URLs.
func dialTemp(t *testing.T) *Runtime {
	t.Helper()
	dir, err := os.MkdirTemp("", "cri") // t.TempDir can be too long for a socket.
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	r, err := Dial("unix://"+filepath.Join(dir, "run %.sock"), filepath.Join(dir, "image#.sock"))
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func TestTheListOfContainersFollowsContainerdUpAndDown(t *testing.T) {
	r := dialTemp(t)
	for range 2 {
		if _, err := r.Containers(t.Context()); status.Code(err) != codes.Unavailable {
			t.Fatalf("got %v with no server, want Unavailable", err)
		}
		server := new(fakeCRI).serve(t, r.runtimeSocket)
		got, err := r.Containers(t.Context())
		if err != nil || len(got) != 1 || got[0].ID != "running" || time.Since(got[0].StartedAt) < 0 {
			t.Fatalf("got %+v, %v; want the running one, started no later than now", got, err)
		}
		server.Stop()
	}
}

func TestPullsOnceTheSocketAppears(t *testing.T) {
	r := dialTemp(t)
	changed := make(chan struct{}, 100)
	p := New(r, Options{Changed: func() { changed <- struct{}{} }})
	p.Follow(wanting("new", "present", "big"))
	go p.Run(t.Context())

	for p.Statuses()[0].Error == "" {
		<-changed
	}
	new(fakeCRI).serve(t, r.runtimeSocket)
	new(fakeCRI).serve(t, r.imageSocket)
	for p.Statuses()[2].Finished.IsZero() {
		<-changed
	}
	if s := p.Statuses(); s[0].State != api.Pulled || s[0].Attempts != 1 || s[1].State != api.PullPresent ||
		s[2].State != api.PullFailed || s[2].Error != "no space left on device" {
		t.Errorf("got %+v", s)
	}
}

func TestCloseEndsCalls(t *testing.T) {
	r, f := dialTemp(t), &fakeCRI{hanging: make(chan struct{})}
	f.serve(t, r.runtimeSocket)
	f.serve(t, r.imageSocket)
	go func() {
		<-f.hanging
		_ = r.Close()
	}()
	atOnce := func(ctx context.Context, work func(context.Context) error) error { return work(ctx) }
	if err := r.pull(t.Context(), task{name: "hangs", inTurn: atOnce, progress: func(usage) error { return nil }, pulledBy: func(api.Engine, string) {}}); status.Code(err) != codes.Canceled {
		t.Errorf("got %v, want Canceled", err)
	}
	if _, err := r.has(t.Context(), "present"); err == nil {
		t.Error("a call after Close went through")
	}
}

func TestDialReadsEndpoints(t *testing.T) {
	for endpoint, want := range map[string]string{
		"": "/run/containerd/containerd.sock", "unix:///a/b": "/a/b", "unix:/a/b": "/a/b", "/a/b": "/a/b",
		"tcp://127.0.0.1:1": "", "unix://relative": "",
	} {
		r, err := Dial(endpoint, "")
		if (err != nil) != (want == "") || err == nil && (r.runtimeSocket != want || r.imageSocket != want) {
			t.Errorf("%q: got %+v, %v; want %q", endpoint, r, err, want)
		}
	}
}

func TestReadsContainerd2sSettings(t *testing.T) {
	const dump = `
[plugins.'io.containerd.cri.v1.images']
  snapshotter = 'stargz'
  %s
  [plugins.'io.containerd.cri.v1.images'.pinned_images]
    agent = 'r.example/agent:1'
    sandbox = 'r.example/pause:9'
  [plugins.'io.containerd.cri.v1.images'.registry]
    %s
[plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes.runc]
  snapshotter = ''
[plugins.'io.containerd.transfer.v1.local']
  config_path = '/transfer'
`
	for _, c := range []struct {
		images, registry string
		unsure           []string
		refusal          string
	}{
		{"", "config_path = '/a'", nil, ""},
		{"", "config_path = '/a:/b'", []string{"/a", "/b"}, ""},
		{"discard_unpacked_layers = true", "config_path = '/a:/b'", nil, ""},
		{"", "config_path = '/a'\nconfigs.'r.example'.auth.username = 'u'", nil, "registry.configs"},
		{"", "mirrors.'r.example'.endpoint = ['https://m']", []string{"/transfer", "/etc/containerd/certs.d", "/etc/docker/certs.d"}, "registry.mirrors"},
		{"", "mirrors.'docker.io'.endpoint = ['https://m']", []string{"/transfer", "/etc/containerd/certs.d", "/etc/docker/certs.d"}, ""},
	} {
		got, err := parseDump(fmt.Appendf(nil, dump, c.images, c.registry))
		if err != nil || got.sandboxImage != "r.example/pause:9" || !slices.Equal(got.unsureHostDirs, c.unsure) || got.allowDownload("r.example/a:1") == nil {
			t.Errorf("%s: got %+v, %v", c.registry, got, err)
		}
		got.snapshotter = "overlayfs"
		if err := got.allowDownload("r.example/a:1"); (err == nil) != (c.refusal == "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("%s: got %v, want %q", c.registry, err, c.refusal)
		}
	}
}

func TestWhichDumpsAreTrue(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{"2.toml": "version = 2", "3.toml": "version = 3"} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for command, want := range map[string]bool{
		"2.0.5 --log-level debug --config 2.toml": false, "2.0.0 -c " + dir + "/2.toml": false,
		"2.0.5 --config=3.toml": true, "2.0.5 -c absent.toml": true, "2.0.6 -c 2.toml": true,
	} {
		argv := strings.Fields(command)
		if err := checkDumpIsReliable(version.MustParseGeneric(argv[0]), dir, argv); (err == nil) != want {
			t.Errorf("%s: got %v", command, err)
		}
	}
}
