// Bench measures nodeinit in the lab. It needs root, and a machine that is doing nothing else.
// docs/explanation/performance.md gives the method and the figures.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/nodeinit/nodeinit/test/lab"
)

type options struct {
	nodes, arrivals       int
	rounds, hugeLayers    int
	only, images, picture string
	idleFor               time.Duration
}

// A benchmark gets a cluster of its own, with nodeinit's manifests applied.
type benchmark struct {
	name string
	run  func(context.Context, *lab.Cluster, options) error
}

func benchmarks() []benchmark {
	return []benchmark{{"pending-pod", pendingPod}, {"boot", bootTimes}, {"eks", eks}, {"fast-registry", fastRegistry}, {"slow-link", slowLink}, {"pull", pulls}, {"release", release}, {"window", window}, {"ramp", ramp}, {"idle", idle},
		{"small-fleet", smallFleet}, {"pending-control", pendingFleet(false)}, {"pending-fleet", pendingFleet(true)}, {"burst-control", burst(true)}, {"burst", burst(false)}, {"fleet", fleet}, {"nodes", listNodes}}
}

func main() {
	var o options
	flag.IntVar(&o.rounds, "rounds", 5, "how often to boot each set-up")
	flag.IntVar(&o.hugeLayers, "huge-layers", 14, "how many layers the last image of the pull benchmark has; 0 leaves it out")
	flag.StringVar(&o.only, "only", "", "run only the set-ups, or the images to pull, whose names match this regular expression")
	flag.StringVar(&o.images, "images", "", "keys to add under images in nodeinit's config, such as 'concurrency: 2'")
	flag.StringVar(&o.picture, "picture", "bin/boot.svg", "where to draw the boots' timelines")
	flag.IntVar(&o.nodes, "nodes", 1000, "the size of the fleet; the small one has a tenth")
	flag.IntVar(&o.arrivals, "arrivals", 10, "how many of the fleet's nodes power on in a second")
	flag.DurationVar(&o.idleFor, "idle-for", 7*time.Minute, "how long to watch an idle node")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	err := run(ctx, flag.Args(), o)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, names []string, o options) (err error) {
	var chosen []benchmark
	for _, name := range names {
		i := slices.IndexFunc(benchmarks(), func(b benchmark) bool { return b.name == name })
		if i < 0 {
			return fmt.Errorf("there is no benchmark %q", name)
		}
		chosen = append(chosen, benchmarks()[i])
	}
	l, err := lab.Open(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, l.Close()) }()
	for _, b := range chosen {
		fmt.Printf("\n## %s\n\n", b.name)
		cluster, err := l.NewCluster(ctx)
		if err != nil {
			return err
		}
		if err = cluster.ApplyManifests(ctx); err == nil {
			err = b.run(ctx, cluster, o)
		}
		if err := errors.Join(err, cluster.Close()); err != nil {
			return fmt.Errorf("%s: %w", b.name, err)
		}
	}
	return nil
}

// await polls until done, for ten minutes at most.
func await(ctx context.Context, what string, done func() bool) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Minute)
	defer cancel()
	for !done() {
		if err := sleep(ctx, 100*time.Millisecond); err != nil {
			return fmt.Errorf("still waiting for %s: %w", what, err)
		}
	}
	return nil
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func configFile(body string) lab.File {
	return lab.File{Content: "apiVersion: nodeinit/v1\nkind: Config\n" + body + "\n"}
}
