package lab

import (
	"context"
	"fmt"
	"io/fs"
	"os/exec"
	"path"

	"github.com/nodeinit/nodeinit/test/lab/netns"
)

// Tap is a port of the cluster's network, for a virtual machine.
type Tap struct{ Device, MAC, IP string }

// NewTap adds a port, which lasts as long as the cluster.
func (c *Cluster) NewTap() (Tap, error) {
	host, err := c.takeAddress()
	if err != nil {
		return Tap{}, err
	}
	tap := Tap{Device: fmt.Sprint("tap", host), MAC: fmt.Sprintf("02:00:00:00:00:%02x", host), IP: fmt.Sprint(subnet, host)}
	return tap, c.net.IP("tuntap add "+tap.Device+" mode tap", "link set "+tap.Device+" master lan up")
}

// Start runs a program in the cluster's network, until the cluster is closed at the latest.
func (c *Cluster) Start(cmd *exec.Cmd) (process *netns.Process, err error) {
	err = c.lab.whileOpen(func() error {
		process, err = c.net.Start(cmd)
		return err
	})
	return process, err
}

// NodeFile returns one of the files that are the same on every node of the lab, by its absolute path there.
func NodeFile(name string) ([]byte, error) { return fs.ReadFile(nodeFiles, path.Join("node", name)) }

// KubernetesDir holds kubelet and the other programs of Kubernetes.
func (l *Lab) KubernetesDir() string { return l.kubernetes }

// Cached returns a folder of the cache. If there is none, it runs a program that is given the folder's path and must make it.
func (l *Lab) Cached(ctx context.Context, name, program string) (string, error) {
	return l.cached(name, func(dir string) error {
		_, err := output(exec.CommandContext(ctx, program, dir))
		return err
	})
}
