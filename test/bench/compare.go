package main

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"
	"time"

	"github.com/nodeinit/nodeinit/test/lab"
)

// A series is every boot of one set-up, the quickest first.
type series struct {
	setUp
	boots []boot
}

func (s series) median() boot { return s.boots[len(s.boots)/2] }

func bootTimes(ctx context.Context, cluster *lab.Cluster, o options) error {
	cluster.Registry.Add(lab.RemoteRegistry())
	all, err := compare(ctx, cluster, o, 0)
	if err != nil {
		return err
	}
	return os.WriteFile(o.picture, picture(all), 0o644)
}

// eks is a machine whose containerd and kubelet nodeadm starts when the user data has finished.
func eks(ctx context.Context, cluster *lab.Cluster, o options) error {
	cluster.Registry.Add(lab.RemoteRegistry())
	_, err := compare(ctx, cluster, o, 15*time.Second)
	return err
}

// fastRegistry has no limit for a stream, so that ranges gain nothing.
func fastRegistry(ctx context.Context, cluster *lab.Cluster, o options) error {
	rule := lab.RemoteRegistry()
	rule.BytesPerSecond = 0
	cluster.Registry.Add(rule)
	_, err := compare(ctx, cluster, o, 0)
	return err
}

// compare takes the set-ups in turn, so that a drift in the machine's speed hits all alike.
func compare(ctx context.Context, cluster *lab.Cluster, o options, userScript time.Duration) ([]series, error) {
	only, err := regexp.Compile(o.only)
	if err != nil {
		return nil, err
	}
	rig, err := newBootRig(ctx, cluster)
	if err != nil {
		return nil, err
	}
	rig.userScript, rig.images = userScript, o.images
	if rig.mime, err = cluster.Nodeinit(ctx, "cloud-init", "--format=mime"); err != nil {
		return nil, err
	}
	var all []series
	for _, s := range setUps() {
		if only.MatchString(s.name) && (!s.ranged || strongestContainerd() != "") && (!s.baked || userScript == 0) {
			all = append(all, series{setUp: s})
		}
	}
	for round := range o.rounds {
		for i, s := range all {
			b, err := rig.boot(ctx, s.setUp)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", s.name, err)
			}
			all[i].boots = append(s.boots, b)
			fmt.Fprintf(os.Stderr, "round %d, %s: %.1f s; downloading from, to, ready at: %v\n", round+1, s.name, b.released.Seconds(), b.services)
		}
	}
	for _, s := range all {
		slices.SortFunc(s.boots, func(a, b boot) int { return int(a.released - b.released) })
	}
	printSeries(all)
	return all, nil
}

func (t serviceTimes) String() string {
	return fmt.Sprintf("%s %.1f-%.1f %.1f,", t.name, t.asked.Seconds(), t.downloaded.Seconds(), t.ready.Seconds())
}

func printSeries(all []series) {
	ratio := func(s series, to setUp) string {
		if i := slices.IndexFunc(all, func(other series) bool { return other.setUp == to }); i >= 0 {
			return fmt.Sprintf("%.2f", s.median().released.Seconds()/all[i].median().released.Seconds())
		}
		return ""
	}
	fmt.Println("| Set-up | Median | Spread | Against C | Against B | Node registered | First workload Ready | CPU time | Received |\n| --- | --- | --- | --- | --- | --- | --- | --- | --- |")
	var pulls []time.Duration
	peak := 0
	for _, s := range all {
		fmt.Printf("| %s | %.1f s | %.1f to %.1f s | %s | %s | %.1f s | %.1f s | %.1f s | %.0f MB |\n", s.name, s.median().released.Seconds(),
			s.boots[0].released.Seconds(), s.boots[len(s.boots)-1].released.Seconds(), ratio(s, setUps()[2]), ratio(s, setUps()[1]),
			s.median().registered.Seconds(), s.median().workload.Seconds(), s.median().busy.Seconds(), float64(s.median().received)/1e6)
		for _, b := range s.boots {
			if peak = max(peak, b.peak); s.baked {
				pulls = append(pulls, b.pullAlone)
			}
		}
	}
	fmt.Printf("\nnodeinit's peak memory: %.1f MB.\n", float64(peak)/1e6)
	if len(pulls) > 0 {
		fmt.Printf("Downloading and unpacking alone: %s.\n", spread(pulls))
	}
}

// spread gives the median and the range.
func spread(times []time.Duration) string {
	slices.Sort(times)
	unit := 100 * time.Millisecond
	if times[0] < 5*time.Second {
		unit = time.Millisecond
	}
	return fmt.Sprintf("%s (%s to %s)", median(times).Round(unit), times[0].Round(unit), times[len(times)-1].Round(unit))
}

func median(times []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(times))[len(times)/2]
}
