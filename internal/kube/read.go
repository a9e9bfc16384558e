package kube

import (
	"context"
	"fmt"
	"net/http"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
)

// Node reads the Node as it is now.
func (c *Client) Node(ctx context.Context) (*corev1.Node, error) {
	var node corev1.Node
	if err := c.read(ctx, "the Node", c.nodePath(), "", &node); err != nil {
		return nil, err
	}
	return &node, nil
}

// CSINode reads the drivers that kubelet has registered. A node may not watch this object.
func (c *Client) CSINode(ctx context.Context) (*storagev1.CSINode, error) {
	var node storagev1.CSINode
	if err := c.read(ctx, "the CSINode", "/apis/storage.k8s.io/v1/csinodes/"+c.nodeName, "", &node); err != nil {
		return nil, err
	}
	return &node, nil
}

// Pods lists the pods that are bound to the node.
func (c *Client) Pods(ctx context.Context) ([]*corev1.Pod, error) { return c.podsOn(ctx, c.nodeName) }

func (c *Client) podsOn(ctx context.Context, nodeName string) ([]*corev1.Pod, error) {
	var list corev1.PodList
	err := c.read(ctx, "the node's pods", "/api/v1/pods", "spec.nodeName="+nodeName, &list)
	return pointers(list.Items), err
}

func (c *Client) read(ctx context.Context, what, path, selector string, into runtime.Object) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return explain("read "+what, c.asNode(http.MethodGet, path, func(r *rest.Request) error {
		if selector != "" {
			r.Param("fieldSelector", selector).Param("resourceVersion", fromCache)
		}
		return r.Do(ctx).Into(into)
	}), checkKubeconfig)
}

// Secret reads a Secret, given as namespace/name, that one of the node's pods refers to.
func (c *Client) Secret(ctx context.Context, key string) (*corev1.Secret, error) {
	namespace, name, _ := strings.Cut(key, "/")
	// The API server does not check the names in a pod's imagePullSecrets.
	if name == "" || len(rest.IsValidPathSegmentName(name)) > 0 {
		return nil, fmt.Errorf("%q is not a Secret's name", name)
	}
	var secret corev1.Secret
	if err := c.read(ctx, "Secret "+key, "/api/v1/namespaces/"+namespace+"/secrets/"+name, "", &secret); err != nil {
		return nil, err
	}
	return &secret, nil
}
