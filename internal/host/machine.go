// Package host is the machine that nodeinit runs on: its identity, its clock,
// and kubelet as systemd and /proc show it.
package host

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nodeinit/nodeinit/internal/agent/state"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/decision/plan"
	"github.com/nodeinit/nodeinit/internal/host/kubelet"
	"github.com/nodeinit/nodeinit/internal/host/service"
)

// Store returns this machine's state in this boot.
func Store() (state.Store, error) {
	bootID, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return state.Store{}, fmt.Errorf("cannot tell which boot this is: %w", err)
	}
	machineID, err := os.ReadFile("/etc/machine-id")
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return state.Store{}, fmt.Errorf("cannot tell which machine this is: %w", err)
	}
	return state.Store{
		RunDir: state.RunDir, LibDir: state.LibDir,
		MachineID: strings.TrimSpace(string(machineID)), BootID: strings.TrimSpace(string(bootID)),
	}, nil
}

// Now reads the boot clock. Unlike Go's monotonic clock, it means the same in every process.
func Now() observed.Instant {
	var ts unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_BOOTTIME, &ts); err != nil {
		panic(fmt.Sprintf("cannot read CLOCK_BOOTTIME, which Linux has had since 2.6.39: %v", err))
	}
	return observed.Instant(ts.Nano())
}

func configured(s kubelet.Settings) observed.Configured {
	return observed.Configured{
		NodeName: s.NodeName, Labels: s.Labels, Taints: s.Taints,
		Capacity: s.Capacity(runtime.NumCPU()), StaticPods: s.StaticPods(), Facts: Facts(s),
	}
}

// Facts is what the machine's files and kubelet's settings show.
func Facts(s kubelet.Settings) plan.Facts {
	return plan.Facts{Karpenter: plan.LaunchedByKarpenter(s.Labels, s.Taints), EC2: plan.OnEC2(s.ProviderID, s.Labels) || kubelet.EC2("/")}
}

// AllFacts is Facts, with those that take time to find: from kubelet's binary, and from systemd. With an error, it has as many as were found.
func AllFacts(ctx context.Context, s kubelet.Settings, unit string) (plan.Facts, error) {
	facts := Facts(s)
	var versionErr, effectErr error
	var version sync.WaitGroup
	version.Go(func() { facts.KubeletVersion, versionErr = s.Version(ctx) })
	facts.RestartEffect, effectErr = restartEffect(ctx, unit)
	version.Wait()
	return facts, errors.Join(versionErr, effectErr)
}

func restartEffect(ctx context.Context, unit string) (string, error) {
	// Kubelet's start waits for this, and systemd answers nothing while it reloads.
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	systemd, err := service.Connect(ctx)
	if err != nil {
		return "", err
	}
	defer systemd.Close()
	return systemd.RestartEffect(ctx, unit)
}
