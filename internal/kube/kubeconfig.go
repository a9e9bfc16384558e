package kube

import (
	"context"
	"errors"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// ErrNoKubeconfig says that the person who runs the command has none.
var ErrNoKubeconfig = errors.New("there is no kubeconfig in $KUBECONFIG or ~/.kube/config")

// User is a person's access to a cluster, as opposed to a node's.
type User struct {
	// Context is the kubeconfig's name for it.
	Context string
	client  *Client
	// objects is for the manifests, some of whose kinds have no Go type here.
	objects dynamic.Interface
}

// FindUser looks where kubectl does: at path, or else in $KUBECONFIG, or else in ~/.kube/config.
// An empty contextName means the current context.
func FindUser(path, contextName, userAgent string) (User, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	// A migration would write to the home directory.
	rules.ExplicitPath, rules.MigrationRules, rules.WarnIfAllMissing = path, nil, false
	file, err := rules.Load()
	if err != nil {
		return User{}, fmt.Errorf("cannot read the kubeconfig: %w", err)
	}
	if path == "" && len(file.Clusters) == 0 && len(file.Contexts) == 0 {
		return User{}, ErrNoKubeconfig
	}
	if contextName == "" {
		contextName = file.CurrentContext
	}
	if file.Contexts[contextName] == nil {
		return User{}, fmt.Errorf("cannot use the kubeconfig: it has no context %q; name one with --context", contextName)
	}
	cfg, err := clientcmd.NewNonInteractiveClientConfig(*file, contextName, &clientcmd.ConfigOverrides{}, nil).ClientConfig()
	if err != nil {
		return User{}, fmt.Errorf("cannot use the context %q: %w", contextName, err)
	}
	cfg.UserAgent = userAgent
	return NewUser(contextName, cfg)
}

// NewUser returns the access that cfg gives. It has no rate limit: a command for a whole fleet needs more than a node's rate, and ends by itself.
func NewUser(contextName string, cfg *rest.Config) (User, error) {
	forObjects := rest.CopyConfig(cfg)
	forObjects.QPS, forObjects.Timeout, forObjects.WarningHandlerWithContext = -1, 3*requestTimeout, rest.NoWarnings{}
	objects, err := dynamic.NewForConfig(forObjects)
	if err != nil {
		return User{}, fmt.Errorf("cannot use the context %q: %w", contextName, err)
	}
	return User{contextName, New("", func() (*rest.Config, error) { return cfg, nil }, nil), objects}, nil
}

// DaemonSets lists the cluster's DaemonSets.
func (u User) DaemonSets(ctx context.Context) ([]*appsv1.DaemonSet, error) {
	all, err := u.client.DaemonSets(ctx)
	return all, u.advise(err, "list DaemonSets in all namespaces")
}

// advise replaces an error's fix, which is written for a node, with one for the person who runs a command.
func (u User) advise(err error, permission string) error {
	if e, ok := errors.AsType[*Error](err); ok {
		switch {
		case noCredentials(err):
			e.Reason, e.Fix = fmt.Sprintf("cannot use the context %q: %v", u.Context, e.Err), "check the kubeconfig"
		case apierrors.IsUnauthorized(err):
			e.Fix = "log in again"
		case apierrors.IsForbidden(err):
			e.Fix = "use an identity that may " + permission
		}
	}
	return err
}
