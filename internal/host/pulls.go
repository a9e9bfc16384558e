package host

import (
	"cmp"
	"strings"

	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/credentials"
	"github.com/nodeinit/nodeinit/internal/kubelet"
	"github.com/nodeinit/nodeinit/internal/plan"
	"github.com/nodeinit/nodeinit/internal/pull"
)

// Pulls adds to a list of images what it takes to pull them as this kubelet would.
func Pulls(pulls plan.Pulls, images config.Images, p kubelet.Process) pull.Want {
	sources := credentials.Sources{
		ProviderConfig: cmp.Or(p.Settings.CredentialProviderConfig, images.CredentialProviders.Config),
		ProviderBinDir: cmp.Or(p.Settings.CredentialProviderBinDir, images.CredentialProviders.BinDir),
		RootDir:        p.Settings.RootDir,
		WorkDir:        cmp.Or(p.Dir, "/"),
	}
	for _, entry := range p.Env {
		// These differ at each start of kubelet, which would cost the keyring its cache.
		switch name, value, _ := strings.Cut(entry, "="); name {
		case "INVOCATION_ID", "JOURNAL_STREAM", "SYSTEMD_EXEC_PID", "NOTIFY_SOCKET", "WATCHDOG_PID", "WATCHDOG_USEC", kubelet.ArgsVariable:
			continue
		case "HOME":
			sources.Home = value
		}
		sources.Env = append(sources.Env, entry)
	}
	percent, free := p.Settings.DiskLimit()
	return pull.Want{Pulls: pulls, Credentials: sources, DiskLimit: pull.DiskLimit{Percent: percent, Free: free}}
}
