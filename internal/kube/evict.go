package kube

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/nodeinit/nodeinit/internal/background"
)

// An Evictor is given the pods that are to go. It evicts one at a time, tries again those that are refused, and returns the refusals.
// It begins no request for a pod that is no longer in its input.
type Evictor = background.Worker[[]*corev1.Pod, map[types.UID]error]

// An eviction is the history of the attempts to evict one pod.
type eviction struct {
	pod     *corev1.Pod
	backoff background.Backoff
	next    time.Time
	refusal error
}

// StartEvictor starts an Evictor, which runs until ctx ends.
func (c *Client) StartEvictor(ctx context.Context, changed func()) *Evictor {
	var queue []*eviction
	return background.Start(ctx, changed, func(ctx context.Context, pods []*corev1.Pod, _ map[types.UID]error) (map[types.UID]error, time.Duration) {
		if queue = evictionsOf(pods, queue); len(queue) == 0 {
			return nil, background.Idle
		}
		first := slices.MinFunc(queue, func(a, b *eviction) int { return a.next.Compare(b.next) })
		pause := max(time.Until(first.next), 0)
		if pause == 0 {
			first.refusal = c.evict(ctx, first.pod)
			// The pause follows a success too: the watch takes a moment to show that the pod is going.
			first.next = time.Now().Add(RetryAfter(first.refusal) + first.backoff.Next())
		}
		refusals := map[types.UID]error{}
		for _, e := range queue {
			if e.refusal != nil {
				refusals[e.pod.UID] = e.refusal
			}
		}
		return refusals, pause
	})
}

// evictionsOf returns an eviction for each pod. A pod that is in before keeps its history.
func evictionsOf(pods []*corev1.Pod, before []*eviction) []*eviction {
	all := make([]*eviction, len(pods))
	for i, pod := range pods {
		all[i] = &eviction{pod: pod, backoff: background.Backoff{First: 4 * time.Second, Longest: 30 * time.Second}}
		if j := slices.IndexFunc(before, func(e *eviction) bool { return e.pod.UID == pod.UID }); j >= 0 {
			all[i] = before[j]
		}
	}
	return all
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
