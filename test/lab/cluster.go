package lab

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/nodeinit/nodeinit/test/lab/netns"
	"github.com/nodeinit/nodeinit/test/lab/registry"
)

// Each cluster has a network of its own, so all use the same addresses.
const (
	subnet = "10.77.0."
	// ControlPlaneIP is where nodes find the API server and the registry.
	ControlPlaneIP = subnet + "1"

	kubeconfigFile = "super-admin.conf"
	startLimit     = 3 * time.Minute
)

//go:embed join.yaml
var joinManifests string

// Cluster is a control plane and a registry.
type Cluster struct {
	// Client and RESTConfig are an administrator's. A copy of RESTConfig must keep its Dial.
	Client     kubernetes.Interface
	RESTConfig *rest.Config
	// Registry is what stands between the nodes and the images.
	Registry *registry.Front

	lab    *Lab
	dir    string
	net    netns.Namespace
	front  *http.Server
	pusher *registry.Pusher
	base   registry.Layer

	mu        sync.Mutex
	programs  map[string]*netns.Process
	addresses [255]bool // by last byte, those that nodes have
	lastHost  int
}

// NewCluster starts a cluster with no nodes.
func (l *Lab) NewCluster(ctx context.Context) (*Cluster, error) {
	dir := filepath.Join(l.dir, fmt.Sprint("cluster-", l.clusters.Add(1)))
	c := &Cluster{lab: l, dir: dir, net: clusterNamespace(dir), programs: map[string]*netns.Process{}}
	for _, step := range []func(context.Context) error{c.makeNetwork, c.makeCredentials, c.startRegistry, c.startControlPlane} {
		if err := step(ctx); err != nil {
			return nil, errors.Join(fmt.Errorf("cannot start a cluster: %w", err), c.Close())
		}
	}
	return c, nil
}

func clusterNamespace(dir string) netns.Namespace {
	return netns.Namespace(namePrefix + filepath.Base(filepath.Dir(dir)) + strings.TrimPrefix(filepath.Base(dir), "cluster"))
}

// Close removes the cluster and its nodes.
func (c *Cluster) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, program := range c.programs {
		program.Stop()
	}
	if c.front != nil {
		c.front.Close()
	}
	return c.lab.whileOpen(func() error {
		return sweep(c.dir, append(netns.WithPrefix(string(c.net)+"-"), c.net), filepath.Join(c.dir, "nodes", "*"))
	})
}

// Dir holds the cluster's logs and credentials, and the nodes' disks.
func (c *Cluster) Dir() string { return c.dir }

// Dial connects to an address in the cluster's network, such as a port of a node.
func (c *Cluster) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	return c.net.Dial(ctx, network, address)
}

// Listen serves on an address, such as ControlPlaneIP+":0", that the nodes can reach.
func (c *Cluster) Listen(address string) (net.Listener, error) { return c.net.Listen(address) }

func (c *Cluster) makeNetwork(context.Context) error {
	return c.lab.whileOpen(func() error {
		if err := errors.Join(os.Mkdir(c.dir, 0o755), c.net.Create()); err != nil {
			return err
		}
		// A bridge with no address of its own takes one from a port, and changes it as nodes come and go.
		return c.net.IP("link add lan address 02:00:00:00:00:01 type bridge", "address add "+ControlPlaneIP+"/24 dev lan", "link set lan up")
	})
}

func (c *Cluster) makeCredentials(ctx context.Context) error {
	version, err := c.run(ctx, "", "kubeadm", "version", "--output=short")
	if err != nil {
		return err
	}
	// Told no version, kubeadm would ask the internet for one.
	settings := fmt.Sprintf(`apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
nodeRegistration: {name: control-plane, criSocket: "unix:///none"}
localAPIEndpoint: {advertiseAddress: %s}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: %s
certificatesDir: %q
encryptionAlgorithm: ECDSA-P256
`, ControlPlaneIP, strings.TrimSpace(version), filepath.Join(c.dir, "pki"))
	if err := writeFile(filepath.Join(c.dir, "kubeadm.yaml"), []byte(settings), 0o644); err != nil {
		return err
	}
	for _, phase := range [][]string{{"certs", "all"}, {"kubeconfig", "super-admin", "--kubeconfig-dir", c.dir}} {
		if _, err := c.run(ctx, "", "kubeadm", append(append([]string{"init", "phase"}, phase...), "--config=kubeadm.yaml")...); err != nil {
			return err
		}
	}
	if c.RESTConfig, err = clientcmd.BuildConfigFromFlags("", filepath.Join(c.dir, kubeconfigFile)); err != nil {
		return err
	}
	c.RESTConfig.Dial = c.Dial
	c.RESTConfig.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil }
	c.RESTConfig.QPS = -1
	c.RESTConfig.UserAgent = "lab"
	c.Client, err = kubernetes.NewForConfig(c.RESTConfig)
	return err
}

func (c *Cluster) startControlPlane(ctx context.Context) error {
	if err := writeFile(filepath.Join(c.dir, "audit-policy.yaml"), []byte(auditPolicy), 0o644); err != nil {
		return err
	}
	if err := c.start(filepath.Join(c.lab.root, "usr/bin/etcd"), "--data-dir=etcd", "--unsafe-no-fsync"); err != nil {
		return err
	}
	if err := c.StartAPIServer(ctx); err != nil {
		return err
	}
	// All tests share the controllers' clients, whose default rate would make one test wait for another's pods.
	fast := []string{"--kube-api-qps=200", "--kube-api-burst=400"}
	if err := errors.Join(c.StartControllers(fast, fast), c.Apply(ctx, joinManifests)); err != nil {
		return err
	}
	return c.awaitServiceAccount(ctx, metav1.NamespaceDefault)
}

// StartControllers starts the scheduler and the controller manager, each with more flags.
func (c *Cluster) StartControllers(scheduler, manager []string) error {
	shared := []string{"--kubeconfig=" + kubeconfigFile, "--leader-elect=false", "--secure-port=0"}
	return errors.Join(
		c.start(c.program("kube-scheduler"), slices.Concat(shared, scheduler)...),
		c.start(c.program("kube-controller-manager"), slices.Concat(shared, manager, []string{"--controllers=*,bootstrapsigner",
			"--root-ca-file=pki/ca.crt", "--service-account-private-key-file=pki/sa.key",
			"--cluster-signing-cert-file=pki/ca.crt", "--cluster-signing-key-file=pki/ca.key"})...),
	)
}

// StartAPIServer starts the API server and waits until it is ready.
func (c *Cluster) StartAPIServer(ctx context.Context) error {
	if err := c.start(c.program("kube-apiserver"),
		"--advertise-address="+ControlPlaneIP, "--etcd-servers=http://127.0.0.1:2379", "--service-cluster-ip-range=10.96.0.0/16",
		"--authorization-mode=Node,RBAC", "--enable-admission-plugins=NodeRestriction", "--enable-bootstrap-token-auth", "--allow-privileged",
		"--tls-cert-file=pki/apiserver.crt", "--tls-private-key-file=pki/apiserver.key", "--client-ca-file=pki/ca.crt",
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-signing-key-file=pki/sa.key", "--service-account-key-file=pki/sa.pub",
		"--kubelet-preferred-address-types=InternalIP",
		"--kubelet-client-certificate=pki/apiserver-kubelet-client.crt", "--kubelet-client-key=pki/apiserver-kubelet-client.key",
		"--audit-policy-file=audit-policy.yaml", "--audit-log-path="+auditFile, "--audit-log-maxsize=10000",
	); err != nil {
		return err
	}
	return c.await(ctx, "kube-apiserver", func() error {
		return c.Client.Discovery().RESTClient().Get().AbsPath("/readyz").Timeout(5 * time.Second).Do(ctx).Error()
	})
}

// StopAPIServer kills the API server. etcd keeps its data.
func (c *Cluster) StopAPIServer() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.programs["kube-apiserver"].Stop()
}

// StopControllers kills the scheduler and the controller manager, for a caller that plays their part.
func (c *Cluster) StopControllers() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.programs["kube-scheduler"].Stop()
	c.programs["kube-controller-manager"].Stop()
}

// Stall freezes kube-controller-manager or kube-scheduler, until resume is called.
func (c *Cluster) Stall(name string) (resume func() error, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	program := c.programs[name]
	return func() error { return program.Signal(syscall.SIGCONT) }, program.Signal(syscall.SIGSTOP)
}

func (c *Cluster) program(name string) string { return filepath.Join(c.lab.kubernetes, name) }

// command runs in the cluster's folder, and inherits nothing: no proxy, and no kubeconfig of the user's.
func (c *Cluster) command(ctx context.Context, path string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Dir = c.dir
	cmd.Env = []string{"HOME=" + c.dir, "KUBECONFIG=" + filepath.Join(c.dir, kubeconfigFile)}
	// The control plane takes its CPU time from the nodes, and memory is easier to come by.
	if filepath.Dir(path) == c.lab.kubernetes {
		cmd.Env = append(cmd.Env, "GOGC=400")
	}
	return cmd
}

func (c *Cluster) run(ctx context.Context, stdin, program string, args ...string) (string, error) {
	return c.Run(ctx, stdin, c.program(program), args...)
}

// Run runs a program of this machine as an administrator of the cluster, and returns its standard output.
func (c *Cluster) Run(ctx context.Context, stdin, path string, args ...string) (out string, err error) {
	ctx, cancel := context.WithTimeout(ctx, startLimit)
	defer cancel()
	cmd := c.command(ctx, path, args...)
	cmd.Stdin = strings.NewReader(stdin)
	err = c.net.Do(func() error {
		out, err = output(cmd)
		return err
	})
	return out, err
}

// start runs a server, with its output in NAME.log.
func (c *Cluster) start(path string, args ...string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	name := filepath.Base(path)
	if c.programs[name].Running() {
		return fmt.Errorf("cannot start %s: it is running", name)
	}
	return c.lab.whileOpen(func() error {
		log, err := os.Create(filepath.Join(c.dir, name+".log"))
		if err != nil {
			return err
		}
		defer log.Close()
		cmd := c.command(context.Background(), path, args...)
		cmd.Stdout, cmd.Stderr = log, log
		c.programs[name], err = c.net.Start(cmd)
		return err
	})
}

// await waits for a server to work. If it ends instead, the error holds the end of its log.
func (c *Cluster) await(ctx context.Context, name string, works func() error) error {
	c.mu.Lock()
	program := c.programs[name]
	c.mu.Unlock()
	err := retry(ctx, startLimit, name, func() error {
		if !program.Running() {
			return nil
		}
		return works()
	})
	if !program.Running() {
		err = fmt.Errorf("%s has ended", name)
	}
	if err != nil {
		log, _ := os.ReadFile(filepath.Join(c.dir, name+".log"))
		return fmt.Errorf("%w\n%s", err, tail(string(log)))
	}
	return nil
}
