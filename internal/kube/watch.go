package kube

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/http"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"github.com/nodeinit/nodeinit/internal/background"
)

const (
	// fromCache lets the API server answer a list from memory, however far behind that is.
	fromCache = "0"
	// silence is how long a watch may say nothing. A healthy one gets a bookmark each minute.
	silence = 100 * time.Second
)

var errWatchEnded = errors.New("the connection was closed")

// WatchNode keeps a view of the Node until ctx ends, and calls changed after each change.
func (c *Client) WatchNode(ctx context.Context, changed func()) *View[*corev1.Node] {
	w := watcher[*corev1.Node]{
		client: c, view: newView[*corev1.Node](changed),
		what: "the Node", path: "/api/v1/nodes", selector: "metadata.name=" + c.nodeName,
		newList: func() runtime.Object { return &corev1.NodeList{} },
	}
	go w.run(ctx)
	return w.view
}

// WatchNodes keeps a view of the Nodes that match a label selector and, unless name is empty, have that name.
func (u User) WatchNodes(ctx context.Context, labels, name string, changed func()) *View[*corev1.Node] {
	w := watcher[*corev1.Node]{
		client: u.client, view: newView[*corev1.Node](changed), what: "the Nodes", path: "/api/v1/nodes", labels: labels,
		newList: func() runtime.Object { return &corev1.NodeList{} },
	}
	if name != "" {
		w.selector = "metadata.name=" + name
	}
	go w.run(ctx)
	return w.view
}

// WatchPods keeps a view of the pods that are bound to the node.
func (c *Client) WatchPods(ctx context.Context, changed func()) *View[*corev1.Pod] {
	w := watcher[*corev1.Pod]{
		client: c, view: newView[*corev1.Pod](changed),
		what: "the node's pods", path: "/api/v1/pods", selector: "spec.nodeName=" + c.nodeName,
		newList: func() runtime.Object { return &corev1.PodList{} },
	}
	go w.run(ctx)
	return w.view
}

type watcher[T Object] struct {
	client                       *Client
	view                         *View[T]
	what, path, selector, labels string
	newList                      func() runtime.Object
	// optional is for a kind that the cluster may not serve. It is read as JSON, and run returns if it is not served.
	optional bool
	// version is the resource version that the view has reached.
	version string
}

// run has no deadline: the view is needed for as long as nodeinit runs, and says why when it is not current.
func (w *watcher[T]) run(ctx context.Context) {
	w.version = fromCache
	var pace pace
	for listed := false; ; {
		var err error
		if !listed {
			err = w.list(ctx)
		}
		if w.optional && notServed(err) {
			return
		}
		if err == nil {
			began := time.Now()
			err = w.watch(ctx)
			if time.Since(began) > 10*time.Second {
				pace.reset()
			}
		}
		// After a fault, a list shows at once what a resumed watch would take a while to replay.
		listed = err == nil
		if apierrors.IsResourceExpired(err) || apierrors.IsGone(err) {
			err = nil
		}
		w.view.setCurrent(false, explain("watch "+w.what, err, checkKubeconfig))
		if !background.Sleep(ctx, pace.next(err, w.client.atRest.Load())) {
			return
		}
	}
}

// notServed reports whether the cluster lacks the API. A 403 counts too: the Node
// authorizer refuses a resource whose feature gate is off.
func notServed(err error) bool { return apierrors.IsNotFound(err) || apierrors.IsForbidden(err) }

func (w *watcher[T]) get(send func(*rest.Request) error) error {
	return w.client.asNode(http.MethodGet, w.path, func(r *rest.Request) error {
		if w.optional {
			r.SetHeader("Accept", runtime.ContentTypeJSON)
		}
		if w.labels != "" {
			r.Param("labelSelector", w.labels)
		}
		return send(r.Param("fieldSelector", w.selector))
	})
}

func (w *watcher[T]) list(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	list := w.newList()
	err := w.get(func(r *rest.Request) error {
		// Any version but 0 means "not older than": another API server may be behind the last one.
		if w.version != "" {
			r.Param("resourceVersion", w.view.newest(w.version))
		}
		return r.Do(ctx).Into(list)
	})
	if apierrors.HasStatusCause(err, metav1.CauseTypeResourceVersionTooLarge) {
		// etcd may have been restored from a backup.
		w.version = ""
	}
	if err != nil {
		return err
	}
	objects, err := meta.ExtractListWithAlloc(list)
	if err != nil {
		return err
	}
	items := make([]T, 0, len(objects))
	for _, o := range objects {
		if item, ok := o.(T); ok {
			items = append(items, slim(item))
		}
	}
	if w.version, err = meta.NewAccessor().ResourceVersion(list); err != nil {
		return err
	}
	w.view.replace(items)
	return nil
}

// watch follows changes from w.version. It returns nil if the watch can be resumed.
func (w *watcher[T]) watch(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	quiet := time.AfterFunc(requestTimeout, cancel)
	defer quiet.Stop()

	var stream watch.Interface
	err := w.get(func(r *rest.Request) (err error) {
		stream, err = r.Param("watch", "true").Param("allowWatchBookmarks", "true").
			Param("resourceVersion", w.version).
			Param("timeoutSeconds", strconv.Itoa(1800+rand.N(1800))).Watch(ctx)
		return err
	})
	if err != nil {
		return err
	}
	defer stream.Stop()
	// client-go gives a closed stream, and no error, for a connection that fails.
	if !quiet.Reset(silence) {
		return context.DeadlineExceeded
	}
	began := time.Now()
	w.view.setCurrent(true, nil)

	for event := range stream.ResultChan() {
		quiet.Reset(silence)
		item, ok := event.Object.(T)
		switch {
		case ctx.Err() != nil:
			return nil
		case !ok:
			return apierrors.FromObject(event.Object)
		case event.Type == watch.Deleted:
			w.view.remove(item)
		case event.Type != watch.Bookmark:
			w.view.Update(slim(item))
		}
		w.version = item.GetResourceVersion()
	}
	if time.Since(began) < time.Second {
		return errWatchEnded
	}
	return nil
}

// slim drops managedFields, which can be half of a pod's size. A Node keeps them, since they say who has cordoned it.
func slim[T Object](item T) T {
	if _, node := Object(item).(*corev1.Node); !node {
		item.SetManagedFields(nil)
	}
	return item
}

// pace chooses one reader's back-off: local while credentials are missing, slow for a node at rest, and fast otherwise.
type pace struct {
	local, fast, slow background.Backoff
	looks             int
}

func (p *pace) reset() { *p = pace{} }

func (p *pace) next(err error, slowly bool) time.Duration {
	switch {
	case noCredentials(err):
		// Looking for a file costs the API server nothing, and the first pulls wait for it.
		p.local.First, p.local.Longest = 10*time.Millisecond, 100*time.Millisecond
		// By then the machine is not booting but waiting to be joined.
		if p.looks++; p.looks > 5000 {
			p.local.Longest = 2 * time.Second
		}
		return p.local.Next()
	case slowly:
		p.slow.First, p.slow.Longest = 10*time.Second, time.Minute
		return RetryAfter(err) + p.slow.Next()
	}
	p.fast.First, p.fast.Longest = 250*time.Millisecond, 8*time.Second
	return RetryAfter(err) + p.fast.Next()
}
