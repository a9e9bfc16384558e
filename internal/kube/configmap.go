package kube

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/nodeinit/nodeinit/internal/config"
)

// PollConfigMap keeps a view of one ConfigMap, given as namespace/name, until ctx ends. It reads at once and whenever soon is signalled.
// A node that is not at work also reads each minute, and any node again after an outage.
func (c *Client) PollConfigMap(ctx context.Context, key string, soon <-chan struct{}, changed func()) *View[*corev1.ConfigMap] {
	view := newView[*corev1.ConfigMap](changed)
	go func() {
		var pace pace
		for {
			delay := relistEvery - rand.N(relistEvery/10)
			object, err := c.configMap(ctx, key)
			switch {
			case err == nil:
				view.replace([]*corev1.ConfigMap{slim(object)})
				pace.reset()
			case noCredentials(err): // Others say so.
				delay = pace.next(err, false)
			default:
				view.setCurrent(false, err)
				delay = pace.next(err, IsPermanent(err) || c.patient.Load())
			}
			for due := false; !due; {
				select {
				case <-time.After(delay):
					due, delay = !c.patient.Load() || err != nil && !IsPermanent(err), relistEvery
				case <-soon:
					due = true
				case <-ctx.Done():
					return
				}
			}
		}
	}()
	return view
}

// IsPermanent reports whether an object or a permission is missing, which no retry can change.
func IsPermanent(err error) bool { return apierrors.IsNotFound(err) || !WorthRetrying(err) }

// ConfigText is the config that a ConfigMap holds.
func ConfigText(object *corev1.ConfigMap) (string, error) {
	// kubectl puts a file there if it is not UTF-8.
	if data, binary := object.BinaryData[config.ClusterKey]; binary {
		return string(data), nil
	}
	if text, found := object.Data[config.ClusterKey]; found {
		return text, nil
	}
	return "", fmt.Errorf("ConfigMap %s has no key %s", key(object), config.ClusterKey)
}

// ErrNoConfig is a clear answer: there is no such ConfigMap, or it lacks the key.
var ErrNoConfig = errors.New("there is no config")

// ClusterConfig reads that once.
func (c *Client) ClusterConfig(ctx context.Context, key string) (text string, err error) {
	object, err := c.configMap(ctx, key)
	if err == nil {
		text, err = ConfigText(object)
	} else if !apierrors.IsNotFound(err) {
		return "", err
	}
	if err != nil {
		return "", fmt.Errorf("%w: %w", ErrNoConfig, err)
	}
	return text, nil
}

func (c *Client) configMap(ctx context.Context, key string) (*corev1.ConfigMap, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	namespace, name, _ := strings.Cut(key, "/")
	var object corev1.ConfigMap
	err := explain("read ConfigMap "+key, c.asNode(http.MethodGet, "/api/v1/namespaces/"+namespace+"/configmaps/"+name, func(r *rest.Request) error {
		return r.Param("resourceVersion", fromCache).Do(ctx).Into(&object)
	}), forThisNode)
	if e, ok := errors.AsType[*Error](err); ok && apierrors.IsNotFound(err) {
		e.Reason, e.Fix = "there is no ConfigMap "+key, "run: kubectl -n "+namespace+" create configmap "+name+" --from-file=config.yaml"
	}
	return &object, err
}
