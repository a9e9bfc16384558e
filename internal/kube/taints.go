package kube

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/decision/scheduling"
)

// tokenLife is the shortest that the API server allows.
const tokenLife = 10 * time.Minute

// ErrStale means that the Node has changed since it was read, and nothing was written.
var ErrStale = errors.New("the Node has changed since it was read")

// token is only ever in memory.
type token struct {
	value   string
	pod     types.UID
	renewAt time.Time
}

// SetScheduling replaces the Node's taints and cordon with a token bound to pod. It returns ErrStale unless the Node is still as it was read.
func (c *Client) SetScheduling(ctx context.Context, node *corev1.Node, want scheduling.Scheduling, pod *corev1.Pod) (*corev1.Node, error) {
	updated, err := c.patchScheduling(ctx, node.ResourceVersion, want, pod, false)
	if apierrors.IsConflict(err) {
		return nil, ErrStale
	}
	return updated, err
}

func (c *Client) patchScheduling(ctx context.Context, version string, want scheduling.Scheduling, pod *corev1.Pod, dryRun bool) (*corev1.Node, error) {
	body, err := schedulingPatch(version, want)
	if err != nil {
		return nil, err
	}
	return c.patchNode(ctx, body, pod, dryRun)
}

// schedulingPatch is a merge patch, whose failed precondition is a 409. A JSON
// patch's is a 422, which is also how the admission policy says no.
func schedulingPatch(version string, want scheduling.Scheduling) ([]byte, error) {
	var patch struct {
		Metadata struct {
			ResourceVersion string             `json:"resourceVersion"`
			Annotations     map[string]*string `json:"annotations"`
		} `json:"metadata"`
		Spec struct {
			Taints        []corev1.Taint `json:"taints"`
			Unschedulable bool           `json:"unschedulable"`
		} `json:"spec"`
	}
	patch.Metadata.ResourceVersion, patch.Metadata.Annotations = version, map[string]*string{api.CordonAnnotation: want.CordonRecord}
	patch.Spec.Taints, patch.Spec.Unschedulable = want.Taints, want.Unschedulable
	return json.Marshal(patch)
}

func (c *Client) patchNode(ctx context.Context, body []byte, pod *corev1.Pod, dryRun bool) (*corev1.Node, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	var node corev1.Node
	err := c.asNodeinit(ctx, pod, http.MethodPatch, c.nodePath(), func(r *rest.Request) error {
		if dryRun {
			r.Param("dryRun", metav1.DryRunAll)
		}
		return r.Param("fieldManager", api.FieldManager).SetHeader("Content-Type", string(types.MergePatchType)).Body(body).Do(ctx).Into(&node)
	})
	switch {
	case err == nil:
		return &node, nil
	case apierrors.IsInvalid(err) && strings.Contains(err.Error(), "ValidatingAdmissionPolicy"):
		return nil, &Error{"not permitted to change the Node's taints: " + err.Error(), forThisNode, err}
	}
	return nil, explain("change the Node's taints", err, ApplyManifests)
}

// asNodeinit runs one request as nodeinit's service account, with a new token if the one in hand is refused.
func (c *Client) asNodeinit(ctx context.Context, pod *corev1.Pod, verb, path string, send func(*rest.Request) error) error {
	if c.secondIdentity != nil {
		return c.asSecondIdentity(verb, path, send)
	}
	if pod == nil {
		return c.whyNoTokenPod(ctx)
	}
	s, err := c.connect()
	if err != nil {
		return err
	}
	try := func(renew bool) error {
		bearer, err := c.bearer(ctx, pod, renew)
		if err != nil {
			return err
		}
		return send(s.bearer.Verb(verb).AbsPath(path).MaxRetries(0).SetHeader("Authorization", "Bearer "+bearer))
	}
	if err = try(false); apierrors.IsUnauthorized(err) {
		err = try(true)
	}
	return err
}

func (c *Client) asSecondIdentity(verb, path string, send func(*rest.Request) error) error {
	switch err := c.secondIdentity.asNode(verb, path, send); {
	case noCredentials(err), apierrors.IsUnauthorized(err):
		return &Error{"cannot use taint.kubeconfig: " + err.Error(), "fix that file", err}
	case apierrors.IsForbidden(err):
		c.secondIdentity.forgetSession() // The fix may be another file.
		return &Error{"the identity in taint.kubeconfig lacks a permission: " + err.Error(), "put it in the group " + api.LifterGroup + ", and " + ApplyManifests, err}
	default:
		return err
	}
}

func (c *Client) bearer(ctx context.Context, pod *corev1.Pod, renew bool) (string, error) {
	c.mu.Lock()
	held := c.token
	c.mu.Unlock()
	if !renew && held.pod == pod.UID && time.Now().Before(held.renewAt) {
		return held.value, nil
	}

	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{
		ExpirationSeconds: new(int64(tokenLife.Seconds())),
		BoundObjectRef:    &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID},
	}}
	path := "/api/v1/namespaces/" + api.Namespace + "/serviceaccounts/" + api.Name + "/token"
	err := c.asNode(http.MethodPost, path, func(r *rest.Request) error { return r.Body(request).Do(ctx).Into(request) })
	if err != nil {
		return "", &tokenError{explain("get a token for pod "+pod.Name, err, ApplyManifests)}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.token = token{value: request.Status.Token, pod: pod.UID, renewAt: time.Now().Add(tokenLife - time.Minute)}
	return c.token.value, nil
}
