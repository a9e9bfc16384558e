// Lab runs the demo, or a cluster to try things in by hand. It needs root.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"github.com/nodeinit/nodeinit/test/lab"
)

const usage = `usage:
  lab demo [-plain]           boot one node for some pending pods, and show what happens
  lab up [-plain] [-nodes N]  run a cluster until Ctrl-C or "lab down"
  lab add [OPTION]... NAME... boot more nodes in that cluster, with these options:
        -user-data FILE  -labels KEY=VALUE,...  -taints KEY[=VALUE]:EFFECT,...  -disk SIZE  -plain
  lab reboot NODE             cut a node's power, and restore it
  lab daemonsets PATH...      create stand-ins for the DaemonSets in these manifests
  lab kubectl ARG...          run kubectl against the cluster
  lab run COMMAND...          run a program of this machine, such as nodeinit, with the cluster's kubeconfig
  lab exec NODE COMMAND...    run a command on one of its nodes
  lab down                    stop it, and clear away runs that were killed

-plain leaves nodeinit out.`

var errUsage = errors.New("wrong usage")

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	err := run(ctx, os.Args[1:])
	stop()
	var status exitStatus
	switch {
	case errors.As(err, &status):
		os.Exit(int(status))
	case errors.Is(err, errUsage):
		fmt.Fprintln(os.Stderr, usage)
		os.Exit(2)
	case err != nil:
		fmt.Fprintln(os.Stderr, "lab:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string) error {
	if len(args) == 0 {
		return errUsage
	}
	command, args := args[0], args[1:]
	flags := flag.NewFlagSet(command, flag.ContinueOnError)
	flags.Usage = func() {}
	plain := flags.Bool("plain", false, "")
	switch command {
	case "demo":
		if flags.Parse(args) != nil || flags.NArg() > 0 {
			return errUsage
		}
		return withCluster(ctx, *plain, func(cluster *lab.Cluster) error { return demo(ctx, cluster, *plain) })
	case "up":
		nodes := flags.Uint("nodes", 1, "")
		if flags.Parse(args) != nil || flags.NArg() > 0 {
			return errUsage
		}
		if _, err := lab.Attach(); err == nil {
			return errors.New("a cluster is up already: stop it with `lab down`")
		}
		return withCluster(ctx, *plain, func(cluster *lab.Cluster) error { return up(ctx, cluster, *nodes, *plain) })
	case "down":
		return down(ctx)
	case "add":
		return add(args)
	case "reboot":
		if len(args) != 1 {
			return errUsage
		}
		return ask("Reboot", args[0])
	case "daemonsets":
		return daemonSets(args)
	case "run":
		cluster, err := lab.Attach()
		if err != nil || len(args) == 0 {
			return cmp.Or(err, errUsage)
		}
		return foreground(cluster.Run(context.WithoutCancel(ctx), args...))
	case "kubectl":
		cluster, err := lab.Attach()
		if err != nil {
			return err
		}
		return foreground(cluster.Kubectl(ctx, args...))
	case "exec":
		if len(args) < 2 {
			return errUsage
		}
		cluster, err := lab.Attach()
		if err != nil {
			return err
		}
		// Ctrl-C is for the command, which may be a shell.
		cmd, err := cluster.Exec(context.WithoutCancel(ctx), args[0], args[1:]...)
		if err != nil {
			return err
		}
		cmd.Env = append(cmd.Env, "TERM="+os.Getenv("TERM"))
		return foreground(cmd)
	}
	return errUsage
}

func withCluster(ctx context.Context, plain bool, use func(*lab.Cluster) error) (err error) {
	fmt.Println("Starting etcd, the API server, the controllers, the scheduler and a registry.")
	l, err := lab.Open(ctx)
	if err != nil {
		return err
	}
	defer func() {
		fmt.Println("Cleaning up.")
		err = errors.Join(err, l.Close())
	}()
	cluster, err := l.NewCluster(ctx)
	if err != nil {
		return err
	}
	if !plain {
		if err := cluster.ApplyManifests(ctx); err != nil {
			return err
		}
	}
	return use(cluster)
}

func nodeOptions(name string, plain bool) lab.NodeOptions {
	if plain {
		return lab.NodeOptions{Name: name, WithoutBinary: true, UserData: lab.PlainUserData, Igzip: true}
	}
	return lab.NodeOptions{Name: name, Igzip: true}
}

// up stays in the foreground, since the registry's front is part of this process.
func up(ctx context.Context, cluster *lab.Cluster, nodes uint, plain bool) error {
	machines := &Machines{ctx: ctx, cluster: cluster, nodes: map[string]*lab.Node{}}
	for i := range nodes {
		var said string
		if err := machines.Add(Machine{Name: fmt.Sprint("node-", i+1), Plain: plain}, &said); err != nil {
			return err
		}
		fmt.Print(said)
	}
	stop, err := machines.serve()
	if err != nil {
		return err
	}
	defer stop() //nolint:errcheck // The socket goes with the cluster's directory.
	if err := cluster.Publish(); err != nil {
		return err
	}
	fmt.Printf("The cluster is up until Ctrl-C. Pods can run %s. Logs are in %s.\n", lab.AppImage, cluster.Dir())
	<-ctx.Done()
	return nil
}

func down(ctx context.Context) error {
	cluster, err := lab.Attach()
	if err == nil {
		err = syscall.Kill(cluster.PID, syscall.SIGTERM)
	}
	for deadline := time.Now().Add(2 * time.Minute); err == nil; time.Sleep(100 * time.Millisecond) {
		if ctx.Err() != nil || time.Now().After(deadline) {
			return fmt.Errorf("gave up waiting for process %d to remove %s", cluster.PID, cluster.Dir)
		}
		_, err = lab.Attach()
	}
	if errors.Is(err, lab.ErrNotUp) {
		return nil
	}
	return err
}

// exitStatus passes on the status of a command that has had its own say.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprint("exit status ", int(s)) }

func foreground(cmd *exec.Cmd) error {
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	err := cmd.Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exitStatus(max(exit.ExitCode(), 1))
	}
	return err
}
