package kube

import (
	"context"
	"net/http"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/nodeinit/nodeinit/internal/background"
	"github.com/nodeinit/nodeinit/internal/decision/pods"
)

// lookAgain is the pause between requests for an object that is missing.
const lookAgain = 30 * time.Second

// A Finder is given the Secrets and ConfigMaps that pods mount, and returns which of them do not exist.
// A pod's status does not say so, and a node may not read events.
type Finder = background.Worker[[]pods.Mount, map[pods.Mount]bool]

// StartFinder starts a Finder, which runs until ctx ends.
func (c *Client) StartFinder(ctx context.Context, changed func()) *Finder {
	found := map[pods.Mount]bool{}
	return background.Start(ctx, changed, func(ctx context.Context, mounts []pods.Mount, _ map[pods.Mount]bool) (map[pods.Mount]bool, time.Duration) {
		missing, pause := map[pods.Mount]bool{}, background.Idle
		for _, mount := range mounts {
			if found[mount] {
				continue
			}
			err := c.find(ctx, mount)
			if found[mount] = err == nil; err != nil {
				missing[mount], pause = apierrors.IsNotFound(err), lookAgain
			}
		}
		return missing, pause
	})
}

// find asks for the metadata alone, so that no Secret's content is sent.
func (c *Client) find(ctx context.Context, mount pods.Mount) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return c.asNode(http.MethodGet, "/api/v1", func(r *rest.Request) error {
		return r.Namespace(mount.Namespace).Resource(strings.ToLower(mount.Kind)+"s").Name(mount.Name).
			SetHeader("Accept", "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1").Do(ctx).Error()
	})
}
