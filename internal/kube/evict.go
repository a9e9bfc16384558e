package kube

import (
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/nodeinit/nodeinit/internal/background"
)

// An Evictor evicts the pods that it is given, one request at a time, and tries again those that are refused.
type Evictor struct {
	client  *Client
	changed func()
	asked   chan struct{}

	mu       sync.Mutex
	pods     []*corev1.Pod
	refusals map[types.UID]error
}

// attempts is the history of one pod's eviction.
type attempts struct {
	backoff background.Backoff
	next    time.Time
}

// Evictor starts an Evictor, which runs until ctx ends.
func (c *Client) Evictor(ctx context.Context, changed func()) *Evictor {
	e := &Evictor{client: c, changed: changed, asked: make(chan struct{}, 1), refusals: map[types.UID]error{}}
	go e.run(ctx)
	return e
}

// Set replaces the pods that are to go. No request begins for any other.
func (e *Evictor) Set(pods []*corev1.Pod) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(pods)+len(e.pods) == 0 {
		return
	}
	e.pods = pods
	background.Signal(e.asked)
}

// Refusals says why pods could not be evicted.
func (e *Evictor) Refusals() map[types.UID]error {
	e.mu.Lock()
	defer e.mu.Unlock()
	return maps.Clone(e.refusals)
}

func (e *Evictor) run(ctx context.Context) {
	tried := map[types.UID]*attempts{}
	for {
		pod, at := e.next(tried)
		var due <-chan time.Time
		if pod != nil {
			due = time.After(time.Until(at))
		}
		select {
		case <-due:
		case <-e.asked:
			continue
		case <-ctx.Done():
			return
		}
		err := e.client.evict(ctx, pod)
		// After a success too: the watch takes a moment to show that the pod is going.
		tried[pod.UID].next = time.Now().Add(RetryAfter(err) + tried[pod.UID].backoff.Next())
		e.note(pod.UID, err)
	}
}

// next returns the pod whose turn comes first, and forgets those that are no longer to go.
func (e *Evictor) next(tried map[types.UID]*attempts) (first *corev1.Pod, at time.Time) {
	e.mu.Lock()
	defer e.mu.Unlock()
	wanted := make(map[types.UID]bool, len(e.pods))
	for _, pod := range e.pods {
		wanted[pod.UID] = true
		if tried[pod.UID] == nil {
			tried[pod.UID] = &attempts{backoff: background.Backoff{First: 4 * time.Second, Longest: 30 * time.Second}}
		}
		if next := tried[pod.UID].next; first == nil || next.Before(at) {
			first, at = pod, next
		}
	}
	maps.DeleteFunc(tried, func(uid types.UID, _ *attempts) bool { return !wanted[uid] })
	maps.DeleteFunc(e.refusals, func(uid types.UID, _ error) bool { return !wanted[uid] })
	return first, at
}

func (e *Evictor) note(uid types.UID, err error) {
	e.mu.Lock()
	same := errorText(e.refusals[uid]) == errorText(err)
	if delete(e.refusals, uid); err != nil {
		e.refusals[uid] = err
	}
	e.mu.Unlock()
	if !same {
		e.changed()
	}
}

// evict asks, as the node, for this very pod to be deleted if its disruption budget allows. A pod that has gone is no error.
func (c *Client) evict(ctx context.Context, pod *corev1.Pod) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	body, err := json.Marshal(policyv1.Eviction{
		TypeMeta:      metav1.TypeMeta{APIVersion: policyv1.SchemeGroupVersion.String(), Kind: "Eviction"},
		ObjectMeta:    metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name},
		DeleteOptions: &metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID))},
	})
	if err != nil {
		return err
	}
	err = c.asNode(http.MethodPost, "/api/v1/namespaces/"+pod.Namespace+"/pods/"+pod.Name+"/eviction", func(r *rest.Request) error {
		return r.SetHeader("Content-Type", "application/json").Body(body).Do(ctx).Error()
	})
	name := pod.Namespace + "/" + pod.Name
	switch {
	case apierrors.IsNotFound(err):
		return nil
	case apierrors.HasStatusCause(err, policyv1.DisruptionBudgetCause):
		return &Error{"a disruption budget forbids the eviction of pod " + name, "see kubectl -n " + pod.Namespace + " get poddisruptionbudgets", err}
	}
	return explain("evict pod "+name, err, checkKubeconfig)
}
