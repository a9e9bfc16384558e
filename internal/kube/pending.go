package kube

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"iter"
	"net/http"
	"slices"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"github.com/nodeinit/nodeinit/internal/background"
	"github.com/nodeinit/nodeinit/internal/decision/scheduling"
)

const (
	// pendingBytes is all that a node reads of pending pods in a hold. A list from the watch cache has no pages, so it is cut off there.
	pendingBytes = 4 << 20
	// mostPendingKinds bounds the work of each decision.
	mostPendingKinds = 100
)

// pendingPauses come after each of a hold's lists. The last ends the polling.
var pendingPauses = []time.Duration{15 * time.Second, 30 * time.Second, time.Minute, background.Idle}

// A PendingPoller is given a TokenRef, or nil to stop, and returns the pods that have no node.
// It lists them a few times, and never watches: in a burst, a watch would send each pod to every new node.
type PendingPoller = background.Worker[*corev1.Pod, []scheduling.PendingPods]

// StartPendingPoller starts a PendingPoller, which runs until ctx ends.
func (c *Client) StartPendingPoller(ctx context.Context, changed func()) *PendingPoller {
	bytesLeft, pauses := pendingBytes, pendingPauses
	return background.Start(ctx, changed, func(ctx context.Context, tokenPod *corev1.Pod, last []scheduling.PendingPods) ([]scheduling.PendingPods, time.Duration) {
		if tokenPod == nil || len(pauses) == 0 {
			return last, background.Idle
		}
		list, err := c.readPendingPods(ctx, tokenPod, bytesLeft)
		if err == nil {
			last = groupPending(list)
		}
		pause := pauses[0]
		bytesLeft, pauses = bytesLeft-len(list), pauses[1:]
		// If the next list would be cut off sooner than this one, it would tell less. Other failures are ignored: the list only guides a pre-pull.
		if bytesLeft <= len(list) || apierrors.IsForbidden(err) {
			pauses = nil
		}
		return last, pause
	})
}

func (c *Client) readPendingPods(ctx context.Context, tokenPod *corev1.Pod, most int) (list []byte, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	err = c.asNodeinit(ctx, tokenPod, http.MethodGet, "/api/v1/pods", func(r *rest.Request) error {
		body, err := r.Param("fieldSelector", "spec.nodeName=,status.phase=Pending").Param("resourceVersion", fromCache).
			SetHeader("Accept", runtime.ContentTypeProtobuf).Stream(ctx)
		if err != nil {
			return err
		}
		list, err = io.ReadAll(io.LimitReader(body, int64(most)))
		return errors.Join(err, body.Close())
	})
	return list, err
}

// groupPending takes the start of a PodList in protobuf, and returns the largest groups first.
func groupPending(list []byte) (groups []scheduling.PendingPods) {
	const rawField, itemsField = 2, 2 // Of runtime.Unknown, and of PodList.
	index := map[string]int{}
	for raw := range fields(bytes.TrimPrefix(list, []byte("k8s\x00")), rawField) {
		for item := range fields(raw, itemsField) {
			var pod corev1.Pod
			if pod.Unmarshal(item) != nil {
				continue
			}
			pending, waits := scheduling.NewPendingPods(&pod)
			if !waits {
				continue
			}
			key, _ := json.Marshal(pending) // The API's types always encode.
			if i, known := index[string(key)]; known {
				groups[i].Count++
			} else {
				index[string(key)], groups = len(groups), append(groups, pending)
			}
		}
	}
	slices.SortStableFunc(groups, func(a, b scheduling.PendingPods) int { return b.Count - a.Count })
	return groups[:min(len(groups), mostPendingKinds)]
}

// fields yields each value of one field, in a message whose fields all have a length. The last may be cut short.
func fields(message []byte, wanted protowire.Number) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for {
			number, _, tag := protowire.ConsumeTag(message)
			if tag < 0 {
				return
			}
			length, prefix := protowire.ConsumeVarint(message[tag:])
			if prefix < 0 {
				return
			}
			rest := message[tag+prefix:]
			value := rest[:min(length, uint64(len(rest)))]
			if message = rest[len(value):]; number == wanted && !yield(value) {
				return
			}
		}
	}
}
