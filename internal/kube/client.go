// Package kube speaks to the API server as the node does, with kubelet's credentials.
//
// It builds on client-go's REST layer. The generated clients and informers would double the
// binary, and their retries are too eager for a fleet.
package kube

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	batchv1 "k8s.io/api/batch/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// requestTimeout bounds every request but a watch.
const requestTimeout = 10 * time.Second

// Credentials loads an identity afresh. It is called again after a 401.
type Credentials func() (*rest.Config, error)

// Kubeconfig reads credentials from a file, to be used as a kubelet with this environment would. A nil env stands for nodeinit's own.
func Kubeconfig(path string, env []string, userAgent string) Credentials {
	return func() (*rest.Config, error) {
		rules := &clientcmd.ClientConfigLoadingRules{ExplicitPath: path}
		file, err := rules.Load()
		if err != nil {
			return nil, err
		}
		cfg, err := clientcmd.NewNonInteractiveClientConfig(*file, "", &clientcmd.ConfigOverrides{}, nil).ClientConfig()
		if err != nil {
			return nil, fmt.Errorf("cannot use %s: %w", path, err)
		}
		cfg.UserAgent = userAgent
		if cfg.ExecProvider != nil && env != nil {
			runAsKubelet(cfg.ExecProvider, env)
		}
		// client-go shares connections only when Proxy is left at its default, which is this process's own environment.
		if proxy := ProxyOf(env); cfg.Proxy == nil && proxy != ProxyOf(nil) {
			cfg.Proxy = proxy.forRequest
		}
		return cfg, nil
	}
}

// Client acts for one Node.
type Client struct {
	nodeName    string
	credentials Credentials
	limit       *RateLimit
	// secondIdentity changes taints and Leases in place of the token, if it is set.
	secondIdentity *Client
	// atRest makes retries slow, so that a fleet of released nodes does not flood an API server that is recovering.
	atRest atomic.Bool

	mu      sync.Mutex
	session *session
	token   token
}

// session is one loading of the credentials.
type session struct {
	node *rest.RESTClient
	// bearer has no client certificate, which would win over a token.
	bearer *rest.RESTClient
}

// New returns a client for the named Node. The credentials need not exist yet.
func New(nodeName string, credentials Credentials, limit *RateLimit) *Client {
	return &Client{nodeName: nodeName, credentials: credentials, limit: limit}
}

// ChangeTaintsAs makes the client change taints and Leases under another identity. Call it before any request.
func (c *Client) ChangeTaintsAs(credentials Credentials) {
	c.secondIdentity = New(c.nodeName, credentials, c.limit)
}

// SetAtRest says whether the node is waiting for nothing from the API server.
func (c *Client) SetAtRest(atRest bool) { c.atRest.Store(atRest) }

func (c *Client) connect() (*session, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.session != nil {
		return c.session, nil
	}
	cfg, err := c.credentials()
	if err != nil {
		return nil, &credentialsError{err}
	}
	var s session
	if s.node, err = c.restClient(cfg); err == nil {
		s.bearer, err = c.restClient(rest.AnonymousClientConfig(cfg))
	}
	if err != nil {
		return nil, &credentialsError{err}
	}
	c.session = &s
	return c.session, nil
}

// codecs is built on first use, since the hook and the generator must start quickly.
var codecs = sync.OnceValue(func() runtime.NegotiatedSerializer {
	scheme := runtime.NewScheme()
	types := runtime.NewSchemeBuilder(corev1.AddToScheme, appsv1.AddToScheme, authenticationv1.AddToScheme, coordinationv1.AddToScheme, storagev1.AddToScheme,
		batchv1.AddToScheme, nodev1.AddToScheme, rbacv1.AddToScheme, authorizationv1.AddToScheme, addResourceSlices)
	utilruntime.Must(types.AddToScheme(scheme))
	return serializer.NewCodecFactory(scheme).WithoutConversion()
})

func (c *Client) restClient(cfg *rest.Config) (*rest.RESTClient, error) {
	cfg = rest.CopyConfig(cfg)
	cfg.GroupVersion = &corev1.SchemeGroupVersion
	cfg.NegotiatedSerializer = codecs()
	cfg.ContentType = runtime.ContentTypeProtobuf
	cfg.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	cfg.WarningHandlerWithContext = rest.NoWarnings{}
	cfg.QPS = -1
	cfg.Wrap(c.limit.wrap)
	return rest.RESTClientFor(cfg)
}

// asNode runs one request with the node's own identity.
func (c *Client) asNode(verb, path string, send func(*rest.Request) error) error {
	s, err := c.connect()
	if err != nil {
		return err
	}
	err = send(s.node.Verb(verb).AbsPath(path).MaxRetries(0))
	// A rotated certificate, a replaced cluster CA or a new address may be only on disk so far.
	if apierrors.IsUnauthorized(err) || isUnreachable(err) {
		c.forgetSession()
	}
	return err
}

func (c *Client) forgetSession() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.session = nil
}

func (c *Client) nodePath() string { return "/api/v1/nodes/" + c.nodeName }
