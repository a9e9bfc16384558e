package host

import (
	"context"
	"errors"
	"os"
	"runtime"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/host/kubelet"
	"github.com/nodeinit/nodeinit/internal/host/systemd"
	"github.com/nodeinit/nodeinit/internal/platform"
)

// Configured returns kubelet's own settings, without the flags that nodeinit adds.
func Configured(s kubelet.Settings) observed.Configured {
	return observed.Configured{
		NodeName: s.NodeName, Labels: s.Labels, Taints: s.Taints,
		Capacity: s.Capacity(runtime.NumCPU()), StaticPods: s.StaticPods(), Facts: Facts(s),
	}
}

// Facts returns what the machine's files and kubelet's settings show about the platform.
func Facts(s kubelet.Settings) observed.Facts {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: s.Labels}, Spec: corev1.NodeSpec{Taints: s.Taints, ProviderID: s.ProviderID}}
	return observed.Facts{Platforms: platform.OfNode(node) | platform.OfMachine(os.DirFS("/"))}
}

// AllFacts is like Facts, but adds the facts that are slow to find: kubelet's version, and the side effects of restarting
// its unit. With an error, it still returns the facts that it found.
func AllFacts(ctx context.Context, s kubelet.Settings, unit string) (observed.Facts, error) {
	facts := Facts(s)
	var versionErr, effectErr error
	var version sync.WaitGroup
	version.Go(func() { facts.KubeletVersion, versionErr = s.Version(ctx) })
	facts.RestartEffect, effectErr = restartEffect(ctx, unit)
	version.Wait()
	return facts, errors.Join(versionErr, effectErr)
}

func restartEffect(ctx context.Context, unit string) (string, error) {
	// The timeout is short, because kubelet's start waits for this call, and systemd does not answer while it reloads.
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	manager, err := systemd.Connect(ctx)
	if err != nil {
		return "", err
	}
	defer manager.Close()
	return manager.RestartEffect(ctx, unit)
}
