package gate

import (
	"cmp"
	"time"

	"github.com/nodeinit/nodeinit/internal/config"
)

// bootstrapperGrace is how long whoever is writing kubelet's files gets to start it as well.
const bootstrapperGrace = 2 * time.Second

// startKubelet starts kubelet at most once in a boot. After that it is systemd's and the operator's.
func (d *decision) startKubelet() {
	kubelet, start := d.seen.Kubelet, d.cfg.Kubelet.Start
	d.kubeletDown = kubelet.Down
	switch {
	case kubelet.Running && kubelet.Startable:
		firstEver := !d.boot.KubeletStarted && d.Saved.NodeUID == ""
		d.Saved = d.Saved.For(kubelet.NodeName)
		d.Saved.OthersStartKubelet = d.Saved.OthersStartKubelet || kubelet.Enabled || (firstEver && !d.boot.StartAsked)
		d.boot.KubeletStarted = true
	case kubelet.Running, d.boot.KubeletStarted, start == config.StartNever:
	case start == config.StartAlways:
		d.StartKubelet = kubelet.Loaded
	case kubelet.Bootstrapper != "":
	case !kubelet.Startable:
		d.boot.FilesMissed, d.boot.FilesSince = true, 0
	case d.Saved.For(kubelet.NodeName).OthersStartKubelet:
		if !kubelet.Enabled {
			d.kubeletDown = Problem{"is not enabled, and nodeinit did not start it before the reboot", "systemctl enable --now " + d.cfg.Kubelet.Unit}
		}
	case kubelet.Provisioner != "":
		// No deadline: kubelet registers its taints only once, and without nodeinit it would not have started yet either.
		d.kubeletDown = Problem{"is not started until " + kubelet.Provisioner + " has finished, which may still change its settings",
			"see systemctl list-jobs, or have the user data start it"}
	default:
		d.boot.FilesSince = cmp.Or(d.boot.FilesSince, d.now)
		d.StartKubelet = kubelet.Loaded && (!d.boot.FilesMissed || d.reached(d.boot.FilesSince.Add(bootstrapperGrace)))
	}
	d.boot.StartAsked = d.boot.StartAsked || d.StartKubelet
}
