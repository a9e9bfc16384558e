package kube

import (
	"context"
	"encoding/json"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/nodeinit/nodeinit/internal/api"
)

// Prompt makes kubelet probe one of the node's pods now. Its credentials may change a pod's annotations through the status.
func (c *Client) Prompt(ctx context.Context, pod *corev1.Pod, bootID string) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	var patch struct {
		Metadata struct {
			UID         types.UID         `json:"uid"`
			Annotations map[string]string `json:"annotations"`
		} `json:"metadata"`
	}
	patch.Metadata.UID, patch.Metadata.Annotations = pod.UID, map[string]string{api.PromptAnnotation: bootID}
	body, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	return explain("annotate pod "+key(pod), c.asNode(http.MethodPatch, "/api/v1/namespaces/"+pod.Namespace+"/pods/"+pod.Name+"/status", func(r *rest.Request) error {
		return r.SetHeader("Content-Type", string(types.MergePatchType)).Body(body).Do(ctx).Error()
	}), "")
}
