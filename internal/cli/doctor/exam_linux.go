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

// Subject is what there is to examine.
type Subject struct {
	ConfigPath string
	// Config is the default one if ConfigErr is set.
	Config    config.Config
	ConfigErr error
	// Systemd is nil where it is not running.
	Systemd *systemd.Manager
	// Kubelet is the running one, or else the settings of its next start.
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

// Examine goes from the host outwards, and leaves out what an earlier finding makes impossible to tell.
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
	facts, _ := host.AllFacts(ctx, e.Kubelet.Settings, e.Config.Kubelet.Unit) // Other findings tell of a kubelet or a systemd that does not answer.
	return facts
}

// ExamineMachine is nodeinit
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
	p.Kubelet, _ = host.FindKubelet(ctx, p.Systemd, p.Config.Kubelet.Unit) // The finding on the hook says what is wrong with its unit.
	if _, err := os.Stat(p.Kubelet.Settings.Kubeconfig); err == nil {
		p.Client = m.Client(p.Kubelet, p.Config)
	}
	status, _ := m.Status() // The finding on the service says if there is none.
	p.NotReduced = status.MaxPodsReason
	return Examine(ctx, p)
}
