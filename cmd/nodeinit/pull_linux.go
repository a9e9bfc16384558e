package main

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/background"
	"github.com/nodeinit/nodeinit/internal/cli/plan"
	"github.com/nodeinit/nodeinit/internal/cli/terminal"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/host"
	"github.com/nodeinit/nodeinit/internal/host/kubelet"
	"github.com/nodeinit/nodeinit/internal/images/pull"
	"github.com/nodeinit/nodeinit/internal/input"
)

func pullCommand() *cli.Command {
	return &cli.Command{
		Name: "pull", ArgsUsage: "[IMAGE]...",
		Usage: "only pre-pull, for image builds and warm pools",
		Description: described("Pulls what is named, or else all that a boot would before it has a cluster: the config's images,\n"+
			"manifests and archives, static pods, and the last boot's list. It starts no kubelet, and pins nothing.\n"+
			"Without --labels and --taints, kubelet's apply. The exit status is 1 if any image is missing at the end.",
			example{"Pull what the config names", "nodeinit pull"},
			example{"Pull the images of the DaemonSets that would run on a GPU node", "nodeinit pull -f daemonsets/ --labels pool=gpu"},
			example{"Pull one image", "nodeinit pull registry.example/cilium:v1.18.2"}),
		Flags: append(hypotheticalFlags(), outputFlag(),
			&cli.StringFlag{Name: "endpoint", Usage: "containerd's `SOCKET`", DefaultText: "kubelet's, or " + pull.DefaultEndpoint},
			&cli.IntFlag{Name: "disk-limit", Usage: "stop before the disk is `PERCENT` full", DefaultText: "kubelet's threshold, or 85"}),
		Action: withConfig(runPull),
	}
}

func runPull(c *cli.Context, m host.Machine, cfg config.Config, _ []byte) error {
	for _, ref := range c.Args().Slice() {
		if err := config.CheckImage(ref); err != nil {
			return input.Invalid(err)
		}
	}
	process, _ := host.LookUpKubelet(c.Context, cfg.Kubelet.Unit) // A machine image that is being built may have no kubelet.
	settings := &process.Settings
	if endpoint := c.String("endpoint"); endpoint != "" {
		settings.RuntimeEndpoint, settings.ImageEndpoint = endpoint, endpoint
	}
	if limit := c.Int("disk-limit"); c.IsSet("disk-limit") {
		if limit < 2 || limit > 100 {
			return input.Invalidf("--disk-limit %d is out of range; use a percentage from 2 to 100", limit)
		}
		settings.ImageGCHighPercent, settings.Eviction = limit, kubelet.Eviction{Hard: map[string]string{}}
	}
	target, err := hypothetical(c)
	if err != nil {
		return err
	}
	if !c.IsSet("labels") && !c.IsSet("taints") {
		target.Labels, target.Taints = settings.Labels, settings.Taints
	}
	list, options, err := plan.ImagesToPull(m, cfg, *settings, c.Args().Slice(), target)
	if err != nil {
		return err
	}

	defer catchSignals(c)()
	runtime, err := pull.Dial(settings.RuntimeEndpoint, settings.ImageEndpoint)
	if err != nil {
		return input.Invalid(err)
	}
	defer runtime.Close()
	puller := pull.New(runtime, options)
	puller.Follow(pull.NewWant(list, cfg.Images, process))
	go puller.Run(c.Context)
	return showPulls(c, puller)
}

// showPulls shows the progress until every pull has ended. It needs no deadline, because each pull has a limited number of
// attempts.
func showPulls(c *cli.Context, puller *pull.Puller) error {
	progress := c.App.Writer
	if printsData(c) {
		progress = c.App.ErrWriter
	}
	live := terminal.New(progress)
	var pulls []api.Pull
	for done := false; !done; {
		if !background.Sleep(c.Context, 100*time.Millisecond) {
			return errors.New("stopped; what has been downloaded is kept for a day, and the next pull goes on from there")
		}
		earlier := pulls
		done, pulls = puller.Done(), puller.Statuses()
		switch {
		case live != nil && done:
			live.Finish(terminal.PullsText(pulls))
		case live != nil:
			live.Draw(terminal.PullsText(pulls))
		default:
			for _, line := range terminal.PullChanges(pulls, earlier) {
				fmt.Fprintln(progress, line)
			}
		}
	}
	if err := output(c, map[string][]api.Pull{"pulls": pulls}, ""); err != nil {
		return err
	}
	var missing []string
	for _, p := range pulls {
		if p.State == api.PullFailed {
			missing = append(missing, p.Image)
		}
	}
	if len(missing) > 0 {
		return fmt.Errorf("%d of %d are missing: %s", len(missing), len(pulls), strings.Join(missing, ", "))
	}
	return nil
}
