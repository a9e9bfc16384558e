package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/pods"
	"github.com/nodeinit/nodeinit/internal/decision/prepull"
	"github.com/nodeinit/nodeinit/internal/host/systemd"
	"github.com/nodeinit/nodeinit/internal/images/credentials"
	"github.com/nodeinit/nodeinit/internal/images/pull"
	"github.com/nodeinit/nodeinit/internal/images/specs"
)

const install = "run: nodeinit install --start"

func (e *exam) config() {
	const name = "config"
	if e.ConfigErr != nil {
		for line := range strings.Lines(e.ConfigErr.Error()) {
			e.add(name, Problem, strings.TrimSpace(line), "fix the file; until then a new node is held")
		}
		return
	}
	if _, err := os.Stat(e.ConfigPath); err != nil {
		e.add(name, OK, "there is no "+e.ConfigPath+", so the defaults apply", "")
	} else if _, err := specs.Read(nil, e.Config.Images.Manifests...); err != nil {
		e.add(name, Warning, err.Error(), "fix that, or images.manifests")
	} else {
		e.add(name, OK, e.ConfigPath+" is valid", "")
	}
}

func (e *exam) service(ctx context.Context) {
	const name = "service"
	in, installed, err := systemd.Installed("/")
	switch {
	case err != nil:
		e.fail(name, err, install)
	case !installed:
		e.add(name, Problem, "nodeinit is not installed", install)
	case e.Systemd == nil:
		e.add(name, Warning, "it is installed, but systemd is not running here", "run doctor again on a booted machine")
	default:
		if _, err := os.Stat(in.Binary); err != nil {
			e.fail(name, err, "put the binary back, or "+install)
		} else if unit, err := e.Systemd.State(ctx, systemd.Unit); err != nil || unit.MainPID == 0 {
			e.add(name, Problem, systemd.Unit+" is not running", "run: systemctl start nodeinit, and see journalctl -u nodeinit")
		} else {
			e.add(name, OK, systemd.Unit+" is running", "")
		}
	}
}

func (e *exam) hook(ctx context.Context) {
	const name = "hook"
	unit := e.Config.Kubelet.Unit
	file, err := systemd.ReadUnit("/", unit)
	if errors.Is(err, fs.ErrNotExist) {
		e.add(name, Warning, "there is no "+unit+" yet", "install kubelet, or set kubelet.unit")
		return
	}
	if err == nil {
		_, err = systemd.DropIn(file, systemd.Installation{Binary: "/nodeinit"})
	}
	if err != nil {
		e.fail(name, err, "see systemctl cat "+unit)
		return
	}
	if e.Systemd == nil {
		e.add(name, OK, unit+" can be hooked", "")
		return
	}
	switch state, err := e.Systemd.State(ctx, unit); {
	case err != nil:
		e.fail(name, err, "see systemctl status "+unit)
	case !state.Hooked:
		e.add(name, Problem, unit+" has no hook, so a new node would register untainted", install+", and see systemctl cat "+unit)
	case e.Kubelet.PID != 0 && !e.Kubelet.Hooked:
		e.add(name, OK, unit+" is hooked from its next start", "")
	default:
		e.add(name, OK, unit+" is hooked", "")
	}
}

func (e *exam) containerd(ctx context.Context) {
	const name = "containerd"
	settings := e.Kubelet.Settings
	runtime, err := pull.Dial(settings.RuntimeEndpoint, settings.ImageEndpoint)
	if err != nil {
		e.fail(name, err, "see kubelet's containerRuntimeEndpoint")
		return
	}
	defer runtime.Close()
	running, err := runtime.Containers(ctx)
	if err != nil {
		e.fail(name, err, "see systemctl status containerd, and that its config does not disable the cri plugin")
		return
	}
	e.add(name, OK, fmt.Sprintf("%s answers, and runs %d containers", cmp.Or(settings.RuntimeEndpoint, pull.DefaultEndpoint), len(running)), "")
	if lacks, _ := runtime.LacksIgzip(ctx); lacks { // Without root this fails, and there is no finding.
		e.add("igzip", Warning, "containerd has no igzip, with which it unpacks layers about twice as fast",
			"install the package isal or isa-l-tools in the node's image")
	}
}

// registryCredentials looks up the credentials for the listed images, without contacting a registry. It reads kubelet's
// credential files even if no image is listed.
func (e *exam) registryCredentials(ctx context.Context) {
	const name = "registry credentials"
	images := e.Config.Images
	keyring := credentials.New(pull.NewWant(prepull.List{}, images, e.Kubelet).Credentials)
	// Looking up this name makes the keyring read its files. A wildcard does not match a port, so no credential or provider
	// matches the name.
	const noImage = "nodeinit.invalid:1/none"
	found := 0
	for _, ref := range append([]string{noImage}, config.References(images.Pull)...) {
		image, _ := pods.NormalizeImage(ref) // The config has checked it.
		auths, err := keyring.Lookup(ctx, image)
		if err != nil {
			e.fail(name, err, "fix that; kubelet uses the same files")
			return
		}
		found += min(len(auths), 1)
	}
	e.add(name, OK, fmt.Sprintf("kubelet's sources can be read, and have credentials for %d of the %d listed images", found, len(images.Pull)), "")
}
