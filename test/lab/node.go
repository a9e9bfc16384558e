package lab

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/nodeinit/nodeinit/test/lab/machine"
	"github.com/nodeinit/nodeinit/test/lab/netns"
)

// Files in a node's folder.
const (
	specFile    = "machine.json"
	consoleFile = "console.log"
	pidFile     = "pid"
)

// NodeOptions describes a node. Only Name is required.
type NodeOptions struct {
	Name string
	// Labels are given to kubelet's --node-labels.
	Labels map[string]string
	// Files go over the image, by absolute path.
	Files map[string]File
	// UserData is NodeinitUserData if not set.
	UserData string
	// KubeletConfig replaces top-level keys of kubelet's configuration file.
	KubeletConfig map[string]any
	// Containerd is added to the end of containerd's configuration file.
	Containerd string
	// Igzip adds that decompressor, as nodeinit's packages and VM images do.
	Igzip bool
	// LinkRate is the bits a second that all of the node's connections together can receive. Zero means no limit.
	LinkRate int
	// EKS makes the machine boot in the order of EKS's AL2023 images.
	EKS *EKS
	// WithoutBinary leaves nodeinit out.
	WithoutBinary bool
}

// File is a regular file. Mode is 0644 if not set.
type File struct {
	Content string
	Mode    os.FileMode
	// Link makes it a symbolic link instead, and Absent removes the image's. Both are only for NodeOptions.
	Link   string
	Absent bool
}

func (f File) mode() os.FileMode { return cmp.Or(f.Mode, 0o644) }

// Node is a machine in a cluster's network.
type Node struct {
	Name string
	IP   string

	cluster *Cluster
	host    int // the last byte of IP
	dir     string
	net     netns.Namespace
	layers  []string
	created time.Time

	mu        sync.Mutex
	init      *netns.Process
	poweredOn time.Time
	removed   bool
}

// NewNode makes a node's disk and network, and leaves it off.
func (c *Cluster) NewNode(options NodeOptions) (*Node, error) {
	if problems := validation.IsDNS1123Label(options.Name); problems != nil {
		return nil, fmt.Errorf("cannot name a node %q: %s", options.Name, strings.Join(problems, "; "))
	}
	layers, err := c.lab.layers(options)
	if err != nil {
		return nil, err
	}
	files, err := c.firstFiles(options)
	if err != nil {
		return nil, err
	}
	n := &Node{Name: options.Name, cluster: c, dir: filepath.Join(c.dir, "nodes", options.Name), layers: layers, created: time.Now()}
	if _, err := os.Stat(n.dir); err == nil {
		return nil, fmt.Errorf("cannot make the node %s: there is one of that name", n.Name)
	}
	if n.host, err = c.takeAddress(); err != nil {
		return nil, err
	}
	n.IP = fmt.Sprint(subnet, n.host)
	n.net = netns.Namespace(fmt.Sprintf("%s-%s", c.net, n.Name))
	if err := c.lab.whileOpen(func() error { return n.create(files, options.LinkRate) }); err != nil {
		return nil, errors.Join(fmt.Errorf("cannot make the node %s: %w", n.Name, err), n.Remove())
	}
	return n, nil
}

func (l *Lab) layers(options NodeOptions) ([]string, error) {
	layers := []string{l.settingsLayer()}
	if !options.WithoutBinary {
		product, err := l.product()
		if err != nil {
			return nil, err
		}
		layers = append(layers, product)
	}
	if options.Igzip {
		layers = append(layers, l.igzip)
	}
	if l.containerd != "" {
		layers = append(layers, l.containerd)
	}
	return append(layers, l.root), nil
}

// takeAddress goes round the subnet, so that an address is reused as late as can be.
func (c *Cluster) takeAddress() (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for range c.addresses {
		c.lastHost = (c.lastHost + 1) % len(c.addresses)
		if c.lastHost > 1 && !c.addresses[c.lastHost] {
			c.addresses[c.lastHost] = true
			return c.lastHost, nil
		}
	}
	return 0, errors.New("cannot add a node: the cluster's network is full")
}

func (n *Node) port() string { return fmt.Sprint("node", n.host) }

func (n *Node) create(files map[string]File, linkRate int) error {
	for path, file := range files {
		if err := n.writeToDisk(path, file); err != nil {
			return err
		}
	}
	if err := n.net.Create(); err != nil {
		return err
	}
	if err := n.cluster.net.IP(
		// The hardware address follows the IP address, so that no neighbour's cache is ever wrong.
		fmt.Sprintf("link add %s type veth peer name eth0 address 02:00:00:00:00:%02x netns %s", n.port(), n.host, n.net),
		"link set "+n.port()+" master lan up",
	); err != nil {
		return err
	}
	if linkRate > 0 {
		limit := fmt.Sprintf("-netns %s qdisc add dev %s root tbf rate %dbit burst 32k latency 100ms", n.cluster.net, n.port(), linkRate)
		if _, err := output(exec.Command("tc", strings.Fields(limit)...)); err != nil {
			return err
		}
	}
	// Kubelet finds its address by the default route, which ends in the cluster's namespace.
	return n.net.IP("address add "+n.IP+"/24 dev eth0", "link set eth0 up", "route add default via "+ControlPlaneIP)
}

func (n *Node) writeToDisk(path string, file File) error {
	if !filepath.IsAbs(path) {
		return fmt.Errorf("cannot write %q on a node: give an absolute path", path)
	}
	path = machine.DiskPath(n.dir, filepath.Clean(path))
	switch {
	case file.Link != "":
		return errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.Symlink(file.Link, path))
	case file.Absent: // In an overlay, the device 0:0 deletes a file.
		return errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), unix.Mknod(path, unix.S_IFCHR, 0))
	}
	return writeFile(path, []byte(file.Content), file.mode())
}

// PowerOn boots the node from its disk, with a new boot id. It returns once commands can run, which is before user data does.
func (n *Node) PowerOn(ctx context.Context) error {
	if n.Running() {
		return fmt.Errorf("cannot power %s on: it is running", n.Name)
	}
	if err := n.cluster.lab.whileOpen(n.startInit); err != nil {
		return fmt.Errorf("cannot power %s on: %w", n.Name, err)
	}
	init := n.process()
	err := retry(ctx, startLimit, "systemd on "+n.Name, func() error {
		// Until the root has changed, this path leads to the real machine's /run.
		root := fmt.Sprintf("/proc/%d/root", init.Pid)
		_, notChanged := os.Stat(root + "/run/lab/boot_id")
		_, notListening := os.Stat(root + "/run/systemd/journal/socket")
		if !init.Running() {
			return nil
		}
		return errors.Join(notChanged, notListening)
	})
	if err == nil && !init.Running() {
		console, _ := os.ReadFile(filepath.Join(n.dir, consoleFile))
		return fmt.Errorf("cannot boot %s: its first process has ended: %s", n.Name, console)
	}
	if err != nil {
		return err
	}
	return n.makeDiskDevices(ctx)
}

func (n *Node) startInit() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	// The node may have turned itself off.
	if err := removeCgroups(n.dir); err != nil {
		return err
	}
	groups, err := machine.Cgroups(string(n.net))
	if err != nil {
		return err
	}
	id := randomID()
	spec, err := json.Marshal(machine.Spec{
		Hostname: n.Name, BootID: fmt.Sprintf("%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:]),
		Disk: n.dir, Layers: n.layers, Kubernetes: n.cluster.lab.kubernetes, Cgroups: groups,
	})
	if err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(n.dir, specFile), spec, 0o644); err != nil {
		return err
	}
	for _, group := range groups {
		if err := group.Create(); err != nil {
			return err
		}
	}
	console, err := os.Create(filepath.Join(n.dir, consoleFile))
	if err != nil {
		return err
	}
	defer console.Close()
	cmd := exec.Command(filepath.Join(n.cluster.lab.tools, "machine"), filepath.Join(n.dir, specFile))
	cmd.Stdout, cmd.Stderr = console, console
	cmd.SysProcAttr = &unix.SysProcAttr{Cloneflags: unix.CLONE_NEWPID | unix.CLONE_NEWNS | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC}
	n.poweredOn = time.Now()
	if n.init, err = n.net.Start(cmd); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(n.dir, pidFile), []byte(strconv.Itoa(n.init.Pid)), 0o644)
}

// PowerOff cuts the power: every process is killed at once. Files that were written are not lost, synced or not.
func (n *Node) PowerOff() error {
	n.process().Stop()
	return errors.Join(os.RemoveAll(filepath.Join(n.dir, pidFile)), removeCgroups(n.dir))
}

// Remove destroys the machine. Its Node object stays.
func (n *Node) Remove() error {
	n.mu.Lock()
	again := n.removed
	n.removed = true
	n.mu.Unlock()
	if again {
		return nil
	}
	n.process().Stop()
	err := n.cluster.lab.whileOpen(func() error {
		// The kernel would remove the port with the namespace, but only some time later.
		return errors.Join(n.cluster.net.IP("link delete "+n.port()), sweep(n.dir, []netns.Namespace{n.net}, n.dir))
	})
	n.cluster.mu.Lock()
	defer n.cluster.mu.Unlock()
	n.cluster.addresses[n.host] = false
	return err
}

// SetNetwork plugs the node's cable in or pulls it out.
func (n *Node) SetNetwork(connected bool) error {
	if connected {
		return n.cluster.net.IP("link set " + n.port() + " master lan")
	}
	return n.cluster.net.IP("link set " + n.port() + " nomaster")
}

// Path is where a path of the running node is found on the real machine. A test can so serve a Unix socket there.
func (n *Node) Path(path string) string { return fmt.Sprintf("/proc/%d/root%s", n.process().Pid, path) }

// Running reports whether the node is on. It may have turned itself off.
func (n *Node) Running() bool { return n.process().Running() }

// PoweredOn is when the latest boot began.
func (n *Node) PoweredOn() time.Time {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.poweredOn
}

func (n *Node) process() *netns.Process {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.init
}
