package download

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/containerd/containerd/v2/core/remotes/docker"
	oci "github.com/opencontainers/image-spec/specs-go/v1"
)

// stallTimeout is how long a stream may receive nothing. It equals containerd's own limit, and is long because a mirror may
// be filling its cache.
const stallTimeout = 5 * time.Minute

// A stream reads a blob from an offset, through containerd's fetcher. It sends its request at the first Read.
type stream struct {
	exchange
	body io.ReadCloser
	ctx  context.Context
	end  context.CancelCauseFunc
	// stallTimeout bounds each Read.
	stallTimeout time.Duration
}

// whole opens a layer's main stream as containerd would: up to the blob's end, from the first host that has the blob. A host
// with fast ranges is asked only for the bytes before until, because bytes in flight are wasted when a stream is closed.
func (r *repository) whole(ctx context.Context, blob oci.Descriptor, from, until int64, hasFastRanges func(host string) bool) (*stream, error) {
	s := &stream{exchange: exchange{until: until, mayEnd: func(host string) bool { return until < blob.Size && hasFastRanges(host) }}, stallTimeout: stallTimeout}
	return s, r.open(ctx, s, blob, from, r.hosts...)
}

// part opens a range request at the host that has answered the main stream.
func (r *repository) part(ctx context.Context, blob oci.Descriptor, from, until int64, at source) (*stream, error) {
	s := &stream{exchange: exchange{isRange: true, until: until, host: at.host, location: at.location}, stallTimeout: rangeReadTimeout}
	return s, r.open(ctx, s, blob, from, *at.host)
}

func (r *repository) open(ctx context.Context, s *stream, blob oci.Descriptor, from int64, hosts ...docker.RegistryHost) error {
	fetcher, err := r.resolver(hosts...).Fetcher(ctx, r.name.String())
	if err != nil {
		return err
	}
	s.ctx, s.end = context.WithCancelCause(s.in(ctx))
	if s.body, err = fetcher.Fetch(s.ctx, blob); err == nil {
		_, err = s.body.(io.Seeker).Seek(from, io.SeekStart)
	}
	return err
}

// Read fills p unless it fails.
func (s *stream) Read(p []byte) (int, error) {
	stalled := time.AfterFunc(s.stallTimeout, func() { s.end(fmt.Errorf("too little has arrived for %s", s.stallTimeout)) })
	defer stalled.Stop()
	n, err := io.ReadFull(s.body, p)
	if err != nil && s.ctx.Err() != nil {
		return n, context.Cause(s.ctx)
	}
	return n, s.cause(err)
}

func (s *stream) Close() {
	s.body.Close()
	s.end(nil)
}
