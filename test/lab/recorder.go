package lab

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"

	"github.com/nodeinit/nodeinit/test/lab/history"
)

// Recorder keeps every version of one Node and of its pods, and the events about it.
type Recorder struct {
	client rest.Interface
	node   string
	stop   context.CancelFunc
	done   sync.WaitGroup

	mu      sync.Mutex
	want    history.Expectations
	entries history.History
	seen    map[uint64]bool
}

// feed is what one watch follows.
type feed struct{ resource, fields string }

func (r *Recorder) feeds() []feed {
	return []feed{
		{"nodes", "metadata.name=" + r.node},
		{"pods", "spec.nodeName=" + r.node},
		{"events", "involvedObject.kind=Node,involvedObject.name=" + r.node},
		// A pod that a restarting kubelet turns away can end as Succeeded, with only this to show for it.
		{"events", "reason=OutOfpods"},
	}
}

// Record starts a recorder, which runs until Stop. Start it before the node is powered on.
func (c *Cluster) Record(ctx context.Context, node string, want history.Expectations) (*Recorder, error) {
	want.Services, want.Waived = cloneOrMake(want.Services), cloneOrMake(want.Waived)
	r := &Recorder{client: c.Client.CoreV1().RESTClient(), node: node, want: want, seen: map[uint64]bool{}}
	background, stop := context.WithCancel(context.WithoutCancel(ctx))
	r.stop = stop
	for _, f := range r.feeds() {
		version, err := r.catchUp(ctx, f)
		if err != nil {
			r.Stop()
			return nil, fmt.Errorf("cannot record the %s of %s: %w", f.resource, node, err)
		}
		r.done.Go(func() { r.follow(background, f, version) })
	}
	return r, nil
}

func cloneOrMake[K comparable, V any](m map[K]V) map[K]V { return maps.Collect(maps.All(m)) }

// Stop ends the recording.
func (r *Recorder) Stop() {
	r.stop()
	r.done.Wait()
}

// Expect adds a DaemonSet, as "namespace/name", to those that must be Ready at a release from now on.
func (r *Recorder) Expect(service string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.want.Services[service] = time.Now()
}

// NoteBoot says that the machine has just been powered on.
func (r *Recorder) NoteBoot(boot history.Boot) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.want.Boots = append(r.want.Boots, boot)
}

// NotePowerCut says that kubelet has no more time to report.
func (r *Recorder) NotePowerCut() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.want.PowerCuts = append(r.want.PowerCuts, time.Now())
}

// NoteFault says that a service's probe, or a check, has stopped passing, and how soon nodeinit must know.
func (r *Recorder) NoteFault(name string, noticeable time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.want.Faults = append(r.want.Faults, history.Fault{Name: name, From: time.Now(), Noticeable: time.Now().Add(noticeable)})
}

// NoteFix says that it is about to pass again.
func (r *Recorder) NoteFix(name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for i, f := range r.want.Faults {
		if f.Name == name && f.To.IsZero() {
			r.want.Faults[i].To = time.Now()
		}
	}
}

// Waive leaves a promise unchecked, for a reason.
func (r *Recorder) Waive(promise history.Promise, reason string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.want.Waived[promise] = reason
}

// History returns what has been seen so far.
func (r *Recorder) History() history.History {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.entries)
}

// Violations checks what has been seen so far. Call Sync first, or one watch may be ahead of another.
func (r *Recorder) Violations() []history.Violation {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.entries.Violations(r.want)
}

// Sync waits until the watches have delivered what the cluster holds now.
func (r *Recorder) Sync(ctx context.Context) error {
	for _, f := range r.feeds() {
		objects, _, err := r.list(ctx, f)
		if err != nil {
			return fmt.Errorf("cannot list the %s of %s: %w", f.resource, r.node, err)
		}
		if err := retry(ctx, time.Minute, "the watch of "+f.resource, func() error {
			r.mu.Lock()
			defer r.mu.Unlock()
			for _, object := range objects {
				if entry, ok := r.entry(object, false); ok && !r.seen[entry.Version] {
					return fmt.Errorf("resource version %d has not come", entry.Version)
				}
			}
			return nil
		}); err != nil {
			return err
		}
	}
	return nil
}

func (r *Recorder) request(f feed, options metav1.ListOptions) *rest.Request {
	options.FieldSelector = f.fields
	return r.client.Get().Resource(f.resource).VersionedParams(&options, scheme.ParameterCodec)
}

func (r *Recorder) list(ctx context.Context, f feed) (objects []runtime.Object, version string, err error) {
	list, err := r.request(f, metav1.ListOptions{}).Timeout(time.Minute).Do(ctx).Get()
	if err != nil {
		return nil, "", err
	}
	if version, err = meta.NewAccessor().ResourceVersion(list); err != nil {
		return nil, "", err
	}
	objects, err = meta.ExtractList(list)
	return objects, version, err
}

// catchUp records the present state, and returns the version to watch from.
func (r *Recorder) catchUp(ctx context.Context, f feed) (string, error) {
	objects, version, err := r.list(ctx, f)
	for _, object := range objects {
		r.add(object, false)
	}
	return version, err
}

// follow watches until ctx ends. The API server may close a watch at any time, or be stopped by the test.
func (r *Recorder) follow(ctx context.Context, f feed, version string) {
	for ctx.Err() == nil {
		err := r.watch(ctx, f, &version)
		// A restarted API server has no past to resume from.
		if apierrors.IsResourceExpired(err) || apierrors.IsGone(err) {
			if present, err := r.catchUp(ctx, f); err == nil {
				version = present
				continue
			}
		}
		select {
		case <-ctx.Done():
		case <-time.After(100 * time.Millisecond):
		}
	}
}

func (r *Recorder) watch(ctx context.Context, f feed, version *string) error {
	stream, err := r.request(f, metav1.ListOptions{Watch: true, ResourceVersion: *version, AllowWatchBookmarks: true}).MaxRetries(0).Watch(ctx)
	if err != nil {
		return err
	}
	defer stream.Stop()
	for event := range stream.ResultChan() {
		object, ok := event.Object.(metav1.Object)
		if !ok {
			return apierrors.FromObject(event.Object)
		}
		*version = object.GetResourceVersion()
		if event.Type != watch.Bookmark {
			r.add(event.Object, event.Type == watch.Deleted)
		}
	}
	return nil
}

func (r *Recorder) add(object runtime.Object, deleted bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if entry, ok := r.entry(object, deleted); ok && !r.seen[entry.Version] {
		r.seen[entry.Version] = true
		r.entries = append(r.entries, entry)
	}
}

func (r *Recorder) entry(object runtime.Object, deleted bool) (history.Entry, bool) {
	return history.EntryOf(object, deleted, time.Now(), r.node, r.want.Key())
}
