package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
)

const checkKubeconfig = "check that kubelet's kubeconfig is the node's own"

// A Change is one write to what a node may say about itself. A nil value removes its key.
type Change struct {
	Labels           map[string]*string
	Annotations      map[string]*string
	Conditions       []corev1.NodeCondition
	RemoveConditions []corev1.NodeConditionType
	// IfVersion makes the write fail unless the Node still has this resource version.
	IfVersion string
}

// Empty reports whether there is nothing to write.
func (c Change) Empty() bool {
	return len(c.Labels)+len(c.Annotations)+len(c.Conditions)+len(c.RemoveConditions) == 0
}

// Change writes labels, annotations and conditions in one request, to this very Node and no successor.
func (c *Client) Change(ctx context.Context, uid types.UID, change Change) (*corev1.Node, error) {
	type condition struct {
		corev1.NodeCondition
		// A merge keeps the old text where the new one is left out.
		Message   string `json:"message"`
		Directive string `json:"$patch,omitempty"`
	}
	var patch struct {
		Metadata struct {
			UID         types.UID          `json:"uid"`
			Version     string             `json:"resourceVersion,omitempty"`
			Labels      map[string]*string `json:"labels,omitempty"`
			Annotations map[string]*string `json:"annotations,omitempty"`
		} `json:"metadata"`
		Status struct {
			Conditions []condition `json:"conditions,omitempty"`
		} `json:"status"`
	}
	patch.Metadata.UID, patch.Metadata.Labels, patch.Metadata.Annotations = uid, change.Labels, change.Annotations
	patch.Metadata.Version = change.IfVersion
	for _, set := range change.Conditions {
		patch.Status.Conditions = append(patch.Status.Conditions, condition{NodeCondition: set, Message: set.Message})
	}
	for _, kind := range change.RemoveConditions {
		patch.Status.Conditions = append(patch.Status.Conditions, condition{NodeCondition: corev1.NodeCondition{Type: kind}, Directive: "delete"})
	}
	body, err := json.Marshal(patch)
	if err != nil {
		return nil, err
	}
	return c.patchStatus(ctx, body)
}

// SetPodCapacity writes what kubelet is about to report anyway. A Node that does not exist is no error.
func (c *Client) SetPodCapacity(ctx context.Context, pods int) error {
	_, err := c.patchStatus(ctx, fmt.Appendf(nil, `{"status": {"capacity": {"pods": "%d"}, "allocatable": {"pods": "%[1]d"}}}`, pods))
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

func (c *Client) patchStatus(ctx context.Context, body []byte) (*corev1.Node, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	var node corev1.Node
	err := c.asNode(http.MethodPatch, c.nodePath()+"/status", func(r *rest.Request) error {
		return r.SetHeader("Content-Type", string(types.StrategicMergePatchType)).Body(body).Do(ctx).Into(&node)
	})
	if err != nil {
		return nil, explain("write to the Node", err, checkKubeconfig)
	}
	return &node, nil
}

// NewEvent makes an event about the Node. kubectl describe shows only those that carry its UID.
func NewEvent(node *corev1.Node, eventType, reason, message string, at time.Time) *corev1.Event {
	return &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: fmt.Sprintf("%.200s.%x", node.Name, at.UnixNano())},
		InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID},
		Source:         corev1.EventSource{Component: "nodeinit", Host: node.Name},
		Type:           eventType, Reason: reason, Message: message,
		FirstTimestamp: metav1.NewTime(at), LastTimestamp: metav1.NewTime(at), Count: 1,
	}
}

// Send creates the event. Sending it again, after a lost reply, does no harm.
func (c *Client) Send(ctx context.Context, event *corev1.Event) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	err := c.asNode(http.MethodPost, "/api/v1/namespaces/"+event.Namespace+"/events", func(r *rest.Request) error {
		return r.Body(event).Do(ctx).Error()
	})
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return explain("send an event", err, checkKubeconfig)
}
