// Vm builds a disk with images/debian, boots it under QEMU into a cluster of the lab, and checks the boot. It needs root.
package main

import (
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
	"github.com/nodeinit/nodeinit/test/lab/history"
)

const nodeName = "vm-1"

var (
	recipe   = flag.String("recipe", "images/debian", "the folder of the build scripts")
	accel    = flag.String("accel", "tcg", "QEMU's accelerator; kvm is faster, but a nested one may accept the machine and then hang")
	firmware = flag.String("firmware", "/usr/share/ovmf/OVMF.fd", "the UEFI firmware")
	logs     = flag.String("logs", "", "a folder in which to keep the build's log, the console and the journal")
	patience = flag.Duration("patience", 15*time.Minute, "how long the build may take, and each wait for the machine")
)

func main() {
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	err := run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "FAIL:", err)
		os.Exit(1)
	}
	fmt.Println("PASS")
}

func run(ctx context.Context) (err error) {
	if _, err := exec.LookPath(qemu); err != nil {
		return fmt.Errorf("cannot find %s: install the package qemu-system-x86", qemu)
	}
	if _, err := os.Stat(*firmware); err != nil {
		return fmt.Errorf("cannot find %s: install the package ovmf, or give -firmware", *firmware)
	}
	l, err := lab.Open(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, l.Close()) }()

	fmt.Println("Starting a cluster.")
	cluster, err := l.NewCluster(ctx)
	if err != nil {
		return err
	}
	if *logs == "" {
		*logs = cluster.Dir()
	}
	if err := os.MkdirAll(*logs, 0o755); err != nil {
		return err
	}
	services, err := populate(ctx, cluster)
	if err != nil {
		return err
	}

	fmt.Println("Building the disk.")
	disk, err := buildDisk(ctx, l, cluster, services)
	if err != nil {
		return err
	}

	recorder, err := cluster.Record(ctx, nodeName, history.Expectations{MaxPods: lab.VendorMaxPods})
	if err != nil {
		return err
	}
	defer recorder.Stop()
	for _, service := range services {
		recorder.Expect(service.ID())
	}
	fmt.Printf("%d DaemonSets and %d pending pods are waiting for a node. Powering one on.\n\n", len(services), crowdSize)
	vm, err := powerOn(cluster, disk)
	if err != nil {
		return err
	}
	defer vm.process.Stop()
	b := boot{cluster: cluster, recorder: recorder, vm: vm}
	if err := b.check(ctx); err != nil {
		return fmt.Errorf("%w\n%s", err, vm.lastWords())
	}
	return nil
}
