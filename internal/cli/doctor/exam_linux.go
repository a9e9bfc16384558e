package doctor

import (
	"context"
	"os"

	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/decision/startup"
	"github.com/nodeinit/nodeinit/internal/host"
	"github.com/nodeinit/nodeinit/internal/host/kubelet"
	"github.com/nodeinit/nodeinit/internal/host/systemd"
	"github.com/nodeinit/nodeinit/internal/kube"
)

// Subject is the machine to examine.
type Subject struct {
	ConfigPath string
	// Config holds the defaults if ConfigErr is set.
	Config    config.Config
	ConfigErr error
	// Systemd is nil where it is not running.
	Systemd *systemd.Manager
	// Kubelet is the running kubelet, or else the settings of its next start.
	Kubelet kubelet.Process
	// NotReduced is why the service did not reduce maxPods in this boot, if so.
	NotReduced string
	// Client is nil if kubelet has no kubeconfig.
	Client *kube.Client
}

type exam struct {
	Subject
	Report
}

// Examine examines the host first, and then the cluster. It skips the subjects that an earlier failure makes impossible to
// examine.
func Examine(ctx context.Context, p Subject) Report {
	e := &exam{Subject: p}
	e.config()
	e.service(ctx)
	e.hook(ctx)
	e.containerd(ctx)
	e.registryCredentials(ctx)
	if node := e.kubeletCredentials(ctx); node != nil {
		daemonSets, listErr := e.Client.DaemonSets(ctx)
		e.taintPermission(ctx, node, listErr)
		e.daemonSets(ctx, node, daemonSets, listErr)
	} else {
		for _, name := range []string{"taint permission", "tolerations", "override"} {
			e.add(name, Skipped, "needs the Node", "")
		}
		e.notReduced(startup.WhyNotReduce(e.Config, e.facts(ctx)), "needs the Node")
	}
	e.autoscaler()
	return e.Report
}

func (e *exam) facts(ctx context.Context) observed.Facts {
	facts, _ := host.AllFacts(ctx, e.Kubelet.Settings, e.Config.Kubelet.Unit) // Other findings report a kubelet or a systemd that does not answer.
	return facts
}

// ExamineMachine gathers the Subject from this machine, and examines it.
func ExamineMachine(ctx context.Context, m host.Machine) Report {
	p := Subject{ConfigPath: m.Config.Path}
	if p.Config, _, p.ConfigErr = m.Config.Load(); p.ConfigErr != nil {
		p.Config = config.Default()
	}
	p.Config, _ = m.Store.WithClusterConfig(p.Config)
	if manager, err := systemd.Connect(ctx); err == nil {
		defer manager.Close()
		p.Systemd = manager
	}
	p.Kubelet, _ = host.FindKubelet(ctx, p.Systemd, p.Config.Kubelet.Unit) // The "hook" finding reports a problem with kubelet's unit.
	if _, err := os.Stat(p.Kubelet.Settings.Kubeconfig); err == nil {
		p.Client = m.Client(p.Kubelet, p.Config)
	}
	status, _ := m.Status() // The "service" finding reports a nodeinit that is not running.
	p.NotReduced = status.MaxPodsReason
	return Examine(ctx, p)
}
