package pull

import (
	"cmp"
	"strings"

	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/prepull"
	"github.com/nodeinit/nodeinit/internal/host/kubelet"
	"github.com/nodeinit/nodeinit/internal/images/credentials"
)

// NewWant combines a list of images with kubelet's credential sources and disk thresholds.
func NewWant(pulls prepull.List, images config.Images, p kubelet.Process) Want {
	sources := credentials.Sources{
		ProviderConfig: cmp.Or(p.Settings.CredentialProviderConfig, images.CredentialProviders.Config),
		ProviderBinDir: cmp.Or(p.Settings.CredentialProviderBinDir, images.CredentialProviders.BinDir),
		RootDir:        p.Settings.RootDir,
		WorkDir:        cmp.Or(p.Dir, "/"),
		Env:            p.StableEnv(),
	}
	for _, entry := range sources.Env {
		if home, ok := strings.CutPrefix(entry, "HOME="); ok {
			sources.Home = home
		}
	}
	var limit DiskLimit
	limit.Bytes.Percent, limit.Bytes.Free = p.Settings.DiskLimit()
	limit.Inodes.Percent, limit.Inodes.Free = p.Settings.InodeLimit()
	return Want{List: pulls, Credentials: sources, DiskLimit: limit}
}
