package download

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/core/remotes"
	"github.com/containerd/containerd/v2/plugins/content/local"
	"github.com/opencontainers/go-digest"
	oci "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/semaphore"

	"github.com/nodeinit/nodeinit/internal/images/credentials"
)

const testRange = 256 << 10

// A rig downloads one layer from a registry on loopback into a real content store.
type rig struct {
	*testing.T
	data     []byte
	layer    *layer
	limit    *limit
	store    content.Store
	registry string
	ranges   atomic.Int64
	// ranged is closed when the first range is asked for.
	ranged chan struct{}
}

// newRig has odd answer each request for a range, or return false to leave it to an honest registry.
func newRig(t *testing.T, odd func(r *rig, w http.ResponseWriter, from int64) bool) *rig {
	r := &rig{T: t, data: make([]byte, 20*testRange+17), limit: newLimit(), ranged: make(chan struct{})}
	_, _ = rand.NewChaCha8([32]byte{}).Read(r.data)
	r.layer = newLayer(oci.Descriptor{MediaType: oci.MediaTypeImageLayerGzip, Digest: digest.FromBytes(r.data), Size: int64(len(r.data))}, testRange)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		var from int64
		if _, err := fmt.Sscanf(request.Header.Get("Range"), "bytes=%d-", &from); err != nil {
			r.serveWhole(w, request)
			return
		}
		if r.ranges.Add(1) == 1 {
			close(r.ranged)
		}
		if odd == nil || !odd(r, w, from) {
			http.ServeContent(w, request, "", time.Time{}, bytes.NewReader(r.data))
		}
	}))
	t.Cleanup(server.Close)
	var err error
	if r.store, err = local.NewStore(t.TempDir()); err != nil {
		t.Fatal(err)
	}
	r.registry = strings.TrimPrefix(server.URL, "http://")
	return r
}

// serveWhole lets a range be answered first, so that the test is of what happens then.
func (r *rig) serveWhole(w http.ResponseWriter, request *http.Request) {
	w.Header().Set("Content-Length", fmt.Sprint(len(r.data)))
	_, _ = w.Write(r.data[:1])
	_ = http.NewResponseController(w).Flush()
	select {
	case <-r.ranged:
		time.Sleep(50 * time.Millisecond)
		_, _ = w.Write(r.data[1:])
	case <-request.Context().Done():
	}
}

func (r *rig) run(ctx context.Context) error {
	repository, err := newRepository(ctx, Request{Image: r.registry + "/a:1", Settings: Settings{Major: 2}}, "test", credentials.Auth{})
	if err != nil {
		return err
	}
	t := &transfer{layer: r.layer, repository: repository, limit: r.limit, spool: &spool{r.TempDir(), semaphore.NewWeighted(8 * testRange)}}
	return t.run(ctx, r.store, func() {})
}

func (r *rig) wantLayer() {
	r.Helper()
	if err := r.run(r.Context()); err != nil {
		r.Fatal(err)
	}
	if got, err := content.ReadBlob(r.Context(), r.store, r.layer.Descriptor); err != nil || !bytes.Equal(got, r.data) {
		r.Fatalf("the store has %d other bytes: %v", len(got), err)
	}
	if len(r.limit.streams.active) != 0 {
		r.Errorf("%d streams are still taken", len(r.limit.streams.active))
	}
}

func (r *rig) leavePart() {
	writer, err := r.store.Writer(r.Context(), content.WithRef(remotes.MakeRefKey(r.Context(), r.layer.Descriptor)), content.WithDescriptor(r.layer.Descriptor))
	if err != nil {
		r.Fatal(err)
	}
	_, err = writer.Write(r.data[:testRange+5])
	if err := errors.Join(err, writer.Close()); err != nil {
		r.Fatal(err)
	}
}

func partial(r *rig, w http.ResponseWriter, claimed int64, body []byte) bool {
	w.Header().Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", claimed, len(r.data)-1, len(r.data)))
	w.Header().Set("Content-Length", fmt.Sprint(int64(len(r.data))-claimed))
	w.WriteHeader(http.StatusPartialContent)
	_, _ = w.Write(body)
	return true
}

func TestWhatServesWholeBlobsGivesTheLayer(t *testing.T) {
	answer := func(status int) func(*rig, http.ResponseWriter, int64) bool {
		return func(_ *rig, w http.ResponseWriter, _ int64) bool { w.WriteHeader(status); return true }
	}
	for name, odd := range map[string]func(*rig, http.ResponseWriter, int64) bool{
		"honest":                  nil,
		"ignores the range":       func(r *rig, w http.ResponseWriter, _ int64) bool { _, _ = w.Write(r.data); return true },
		"sends another range":     func(r *rig, w http.ResponseWriter, _ int64) bool { return partial(r, w, 0, r.data) },
		"ignores the range's end": func(r *rig, w http.ResponseWriter, from int64) bool { return partial(r, w, from, r.data[from:]) },
		"has no range":            answer(http.StatusNotFound),
		"refuses ranges":          answer(http.StatusRequestedRangeNotSatisfiable),
		"fails on ranges":         answer(http.StatusInternalServerError),
		"breaks off every other one": func(r *rig, w http.ResponseWriter, from int64) bool {
			return r.ranges.Load()%2 == 0 && partial(r, w, from, r.data[from:min(from+1000, int64(len(r.data)))])
		},
	} {
		t.Run(name, func(t *testing.T) { newRig(t, odd).wantLayer() })
		t.Run(name+", after a part", func(t *testing.T) {
			r := newRig(t, odd)
			r.leavePart()
			r.wantLayer()
		})
	}
}

func TestAHostWhoseRangesAreNoFasterGetsOne(t *testing.T) {
	done := make(chan struct{})
	r := newRig(t, func(*rig, http.ResponseWriter, int64) bool { <-done; return true })
	defer close(done)
	if r.wantLayer(); r.ranges.Load() != 1 {
		t.Errorf("it got %d ranges", r.ranges.Load())
	}
}

func TestWrongBytesAreNotLeftForTheNextPull(t *testing.T) {
	r := newRig(t, func(r *rig, w http.ResponseWriter, from int64) bool {
		return partial(r, w, from, make([]byte, int64(len(r.data))-from))
	})
	r.leavePart()
	err := r.run(t.Context())
	if left, _ := r.store.ListStatuses(t.Context()); err == nil || !strings.Contains(err.Error(), "does not match its digest") || len(left) > 0 {
		t.Errorf("got %v, and %v is left", err, left)
	}
}

func TestGivingWayAtAnyMomentLosesNothing(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 10 {
		r := newRig(t, nil)
		for range 5 {
			before := r.layer.downloaded()
			ctx, cancel := context.WithTimeout(t.Context(), time.Duration(random.IntN(4000))*time.Microsecond)
			_ = r.run(ctx) // It is cut off, or it is done.
			if cancel(); r.layer.downloaded() < before {
				t.Fatalf("of %d bytes, %d are left", before, r.layer.downloaded())
			}
		}
		r.wantLayer()
	}
}

func TestAnImageCostsAFewTimesContainerdsRequests(t *testing.T) {
	for _, c := range []struct{ layers, megabytes int64 }{{1, 5}, {1, 146}, {1, 1024}, {3, 50}, {14, 146}, {50, 3}, {5, 400}} {
		layers := make([]Layer, c.layers)
		for i := range layers {
			layers[i].Size = c.megabytes << 20
		}
		requests := 4 + int(c.layers)*len(newLayer(layers[0].Descriptor, rangeSize(layers, false)).parts)
		if mainStream := 3 + int(c.layers); requests > 5*mainStream {
			t.Errorf("%+v: %d requests, against containerd's %d", c, requests, mainStream)
		}
	}
}
