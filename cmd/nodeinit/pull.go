package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/host"
	"github.com/nodeinit/nodeinit/internal/kubelet"
	"github.com/nodeinit/nodeinit/internal/manifests"
	"github.com/nodeinit/nodeinit/internal/plain"
	"github.com/nodeinit/nodeinit/internal/plan"
	"github.com/nodeinit/nodeinit/internal/pull"
	"github.com/nodeinit/nodeinit/internal/report"
	"github.com/nodeinit/nodeinit/internal/specs"
	"github.com/nodeinit/nodeinit/internal/wake"
)

// pullResults is the JSON that pull prints.
type pullResults struct {
	Pulls []pull.Status `json:"pulls"`
}

func pullCommand() *cli.Command {
	return &cli.Command{
		Name: "pull", ArgsUsage: "[IMAGE]...",
		Usage: "only pre-pull, for image builds and warm pools",
		Description: "Pulls what is named, or else all that a boot would before it has a cluster: the config's images,\n" +
			"manifests and archives, static pods, and the last boot's list. It starts no kubelet.\n" +
			"The exit status is 1 if any image is missing at the end.",
		Flags: []cli.Flag{
			filenameFlag(), labelsFlag(), taintsFlag(), outputFlag(),
			&cli.StringFlag{Name: "endpoint", Usage: "containerd's `SOCKET`", DefaultText: "kubelet's, or " + pull.DefaultEndpoint},
			&cli.IntFlag{Name: "disk-limit", Usage: "stop before the disk is `PERCENT` full", DefaultText: "kubelet's threshold, or 85"},
		},
		Action: runPull,
	}
}

func runPull(c *cli.Context) error {
	cfg, err := hostConfigOf(c).load()
	if err != nil {
		return err
	}
	process, _ := localKubelet(c.Context, cfg) // An image that is being built may have none.
	if endpoint := c.String("endpoint"); endpoint != "" {
		process.Settings.RuntimeEndpoint, process.Settings.ImageEndpoint = endpoint, endpoint
	}
	if limit := c.Int("disk-limit"); c.IsSet("disk-limit") {
		if limit < 2 || limit > 100 {
			return invalid("--disk-limit %d is out of range; use a percentage from 2 to 100", limit)
		}
		process.Settings.ImageGCHighPercent, process.Settings.Eviction = limit, kubelet.Eviction{Hard: map[string]string{}}
	}
	refs, options, err := imagesToPull(c, cfg, process.Settings)
	if err != nil {
		return err
	}
	defer catchSignals(c)()
	runtime, err := pull.Dial(process.Settings.RuntimeEndpoint, process.Settings.ImageEndpoint)
	if err != nil {
		return invalidError{err}
	}
	defer runtime.Close()

	pulls := plan.Pulls{Start: true}
	for _, ref := range refs {
		pulls.Images = append(pulls.Images, plan.Image{Ref: ref})
	}
	puller := pull.New(runtime, options)
	puller.Follow(host.Pulls(pulls, cfg.Images, process))
	go puller.Run(c.Context)
	return showPulls(c, puller)
}

func imagesToPull(c *cli.Context, cfg config.Config, settings kubelet.Settings) (refs []string, o pull.Options, err error) {
	refs, paths := c.Args().Slice(), c.StringSlice("filename")
	for _, ref := range refs {
		if strings.HasPrefix(ref, "-") {
			return nil, o, invalid("%s comes after an image; put the flags first", ref)
		}
		if err := config.CheckImage(ref); err != nil {
			return nil, o, invalidError{err}
		}
	}
	o = pull.Options{Concurrency: cfg.Images.Concurrency, Foreground: true, Sandbox: len(refs) == 0 || len(paths) > 0}
	var fromDisk []string
	if len(refs)+len(paths) == 0 {
		refs, paths, o.Archives = cfg.Images.Pull, cfg.Images.Manifests, cfg.Images.Archives
		if fromDisk, err = imagesOnDisk(settings); err != nil {
			return nil, o, invalidError{err}
		}
	}

	labels, labelsErr := parseLabels(c.StringSlice("labels"))
	taints, taintsErr := parseTaints(c.StringSlice("taints"))
	set, readErr := specs.Read(c.App.Reader, paths...)
	if err := errors.Join(labelsErr, taintsErr, readErr); err != nil {
		return nil, o, invalidError{err}
	}
	if !c.IsSet("labels") && !c.IsSet("taints") {
		labels, taints = settings.Labels, settings.Taints
	}
	cfg.Images.Pull = refs
	forecast := plan.Predict(plan.Input{
		Config: cfg, Node: plannedNode(cfg, cmp.Or(settings.NodeName, "new-node"), labels, taints),
		Own: manifests.DaemonSet, DaemonSets: set.DaemonSets, StaticPods: set.Pods,
	})
	for _, ds := range forecast.DaemonSets {
		if !ds.Lands {
			fmt.Fprintln(c.App.ErrWriter, plain.Text(fmt.Sprintf("Left out %s/%s: it does not land on such a node; see --labels.", ds.Namespace, ds.Name)))
		}
	}
	// To plan, a reference that cannot be read is a warning. Here it is an image that is missing.
	return slices.Concat(forecast.Images, forecast.Unreadable, fromDisk), o, nil
}

// imagesOnDisk are the static pods' and the last boot's.
func imagesOnDisk(settings kubelet.Settings) (refs []string, err error) {
	static, err := specs.StaticPods(settings.StaticPodPath)
	for _, pod := range static {
		refs = append(refs, plan.Images(&pod.Spec)...)
	}
	if store, err := host.Store(); err == nil {
		saved, _ := store.Load() // What cannot be read has no list.
		refs = append(refs, saved.Images...)
	}
	return refs, err
}

// showPulls follows the puller to its end, which its budgets bound.
func showPulls(c *cli.Context, puller *pull.Puller) error {
	progress := c.App.Writer
	if c.String("output") == "json" {
		progress = c.App.ErrWriter
	}
	live := newScreen(progress)
	var pulls []pull.Status
	for done := false; !done; {
		if !wake.After(c.Context, 100*time.Millisecond) {
			return errors.New("stopped; what has been downloaded is kept for a day, and the next pull goes on from there")
		}
		earlier := pulls
		done, pulls = puller.Done(), puller.Statuses()
		switch {
		case live != nil && done:
			live.finish(report.PullsText(pulls))
		case live != nil:
			live.draw(report.PullsText(pulls))
		default:
			for _, line := range report.PullChanges(pulls, earlier) {
				fmt.Fprintln(progress, line)
			}
		}
	}
	if err := output(c, pullResults{pulls}, ""); err != nil {
		return err
	}
	var missing []string
	for _, p := range pulls {
		if p.State == pull.Failed {
			missing = append(missing, p.Image)
		}
	}
	if len(missing) > 0 {
		return fmt.Errorf("%d of %d are missing: %s", len(missing), len(pulls), strings.Join(missing, ", "))
	}
	return nil
}
