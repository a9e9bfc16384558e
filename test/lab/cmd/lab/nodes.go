package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net"
	"net/rpc"
	"os"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/nodeinit/nodeinit/internal/cli/plan"
	"github.com/nodeinit/nodeinit/test/lab"
)

// controlSocket is where lab up takes requests, in its cluster's directory. Only root may write to it.
// The name goes through an open directory, since a socket's may have only 107 bytes.
func controlSocket(dir *os.File) string { return fmt.Sprintf("/proc/self/fd/%d/lab.sock", dir.Fd()) }

// Machines is what lab up does for the other commands, since nodes and the registry end with its process. Its methods have the form of net/rpc.
type Machines struct {
	ctx     context.Context
	cluster *lab.Cluster

	mu    sync.Mutex
	nodes map[string]*lab.Node
}

// A Machine is a node to add. DiskSize is that of /dev/spare, or 0.
type Machine struct {
	Name, UserData string
	Labels         map[string]string
	Files          map[string]lab.File
	Plain          bool
	DiskSize       int64
}

func (m *Machines) serve() (stop func() error, err error) {
	dir, err := os.Open(m.cluster.Dir())
	if err != nil {
		return nil, err
	}
	server := rpc.NewServer()
	listener, err := new(net.ListenConfig).Listen(m.ctx, "unix", controlSocket(dir))
	if err != nil {
		return nil, errors.Join(err, dir.Close())
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go server.ServeConn(conn)
		}
	}()
	return func() error { return errors.Join(listener.Close(), dir.Close()) }, errors.Join(os.Chmod(controlSocket(dir), 0o600), server.Register(m))
}

func ask[T any](method string, request T) error {
	cluster, err := lab.Attach()
	if err != nil {
		return err
	}
	dir, err := os.Open(cluster.Dir)
	if err != nil {
		return err
	}
	defer dir.Close()
	client, err := rpc.Dial("unix", controlSocket(dir))
	if err != nil {
		return err
	}
	defer client.Close()
	var reply string
	err = client.Call("Machines."+method, request, &reply)
	fmt.Print(reply)
	return err
}

// Add makes a node and powers it on.
func (m *Machines) Add(spec Machine, reply *string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	options := nodeOptions(spec.Name, spec.Plain)
	if options.Labels, options.Files = spec.Labels, spec.Files; spec.UserData != "" {
		options.UserData = spec.UserData
	}
	node, err := m.cluster.NewNode(options)
	if err != nil {
		return err
	}
	if spec.DiskSize > 0 {
		_, err = node.AttachDisk(m.ctx, "spare", spec.DiskSize)
	}
	if err == nil {
		err = node.PowerOn(m.ctx)
	}
	if err != nil {
		return errors.Join(err, node.Remove())
	}
	m.nodes[node.Name], *reply = node, fmt.Sprintf("%s is booting at %s.\n", node.Name, node.IP)
	return nil
}

// Reboot cuts a node's power, and restores it.
func (m *Machines) Reboot(name string, reply *string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	node := m.nodes[name]
	if node == nil {
		return fmt.Errorf("there is no node %q; see lab kubectl get nodes", name)
	}
	if err := errors.Join(node.PowerOff(), node.PowerOn(m.ctx)); err != nil {
		return err
	}
	*reply = name + " is booting again.\n"
	return nil
}

func add(args []string) (err error) {
	spec := Machine{Files: map[string]lab.File{}}
	var labels, taints []string
	flags := flag.NewFlagSet("add", flag.ContinueOnError)
	flags.Usage = func() {}
	flags.BoolVar(&spec.Plain, "plain", false, "")
	flags.Func("labels", "", func(text string) error { labels = append(labels, text); return nil })
	flags.Func("taints", "", func(text string) error { taints = append(taints, text); return nil })
	flags.Func("user-data", "", func(path string) error {
		text, err := os.ReadFile(path)
		spec.UserData = string(text)
		return err
	})
	flags.Func("disk", "", func(text string) error {
		size, err := resource.ParseQuantity(text)
		if spec.DiskSize = size.Value(); err != nil || spec.DiskSize < 1<<20 {
			return errors.New("give a size such as 1Gi")
		}
		return nil
	})
	if flags.Parse(args) != nil || flags.NArg() == 0 {
		return errUsage
	}
	_, taintsErr := plan.ParseTaints(taints)
	if spec.Labels, err = plan.ParseLabels(labels); err != nil || taintsErr != nil {
		return errors.Join(err, taintsErr)
	}
	if len(taints) > 0 {
		spec.Files[lab.KubeletEnvPath] = lab.File{Content: "KUBELET_EXTRA_ARGS=--register-with-taints=" + strings.Join(taints, ",") + "\n"}
	}
	for _, spec.Name = range flags.Args() {
		if err := ask("Add", spec); err != nil {
			return err
		}
	}
	return nil
}
