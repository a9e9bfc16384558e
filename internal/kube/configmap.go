package kube

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/nodeinit/nodeinit/internal/background"
	"github.com/nodeinit/nodeinit/internal/config"
)

// A ConfigMapReader is given a number, and reads its ConfigMap whenever that number changes. It retries a read that fails.
type ConfigMapReader = background.Worker[int, ConfigMapRead]

// A ConfigMapRead is the outcome of one read. In the zero value, neither Object nor Err is set.
type ConfigMapRead struct {
	// Serial is the number that the read was made for.
	Serial int
	Object *corev1.ConfigMap
	Err    error
}

// StartConfigMapReader starts a reader of one ConfigMap, given as namespace/name. It runs until ctx ends.
func (c *Client) StartConfigMapReader(ctx context.Context, key string, changed func()) *ConfigMapReader {
	var pace pace
	return background.Start(ctx, changed, func(ctx context.Context, serial int, last ConfigMapRead) (ConfigMapRead, time.Duration) {
		object, err := c.configMap(ctx, key)
		switch {
		case err == nil:
			pace.reset()
			return ConfigMapRead{Serial: serial, Object: slim(object)}, background.Idle
		case noCredentials(err): // The watch of the Node reports this.
			return last, pace.next(err, false)
		case IsPermanent(err) && c.atRest.Load():
			return ConfigMapRead{Serial: serial, Err: err}, background.Idle
		}
		return ConfigMapRead{Serial: serial, Err: err}, pace.next(err, IsPermanent(err) || c.atRest.Load())
	})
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

// ClusterConfig reads the config from a ConfigMap once.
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
