package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"time"

	"github.com/nodeinit/nodeinit/test/lab"
)

// rangedFetch makes containerd 2.2 and later fetch each layer in ranges and unpack layers side by side, which is the most that it can do.
const rangedFetch = `
[plugins."io.containerd.transfer.v1.local"]
max_concurrent_downloads = 16
concurrent_layer_fetch_buffer = 4194304
max_concurrent_unpacks = 4
`

// A pullShape is what one command pulls.
type pullShape struct {
	name   string
	rounds int
	push   func() (images []string, size int, err error)
}

func pullShapes(ctx context.Context, cluster *lab.Cluster, o options) []pullShape {
	large := func(layers int) func() ([]string, int, error) {
		return func() ([]string, int, error) {
			image, size, err := cluster.LargeImage(ctx, layers)
			return []string{image}, size, err
		}
	}
	return []pullShape{
		{"one layer", o.rounds, large(1)},
		{"3 layers", o.rounds, large(3)},
		{"50 layers", o.rounds, func() ([]string, int, error) { return cluster.SmallImages(ctx, 1, 50) }},
		{"100 small images", o.rounds, func() ([]string, int, error) { return cluster.SmallImages(ctx, 100, 1) }},
		{fmt.Sprint(o.hugeLayers, " layers"), min(o.hugeLayers, 1), large(o.hugeLayers)},
	}
}

// pulls compares nodeinit pull, on containerd's defaults, with the faster of two ways to pull on C's containerd. The node does nothing else.
func pulls(ctx context.Context, cluster *lab.Cluster, o options) error {
	cluster.Registry.Add(lab.RemoteRegistry())
	only, err := regexp.Compile(o.only)
	if err != nil {
		return err
	}
	pullers := []struct {
		name    string
		command string
		options lab.NodeOptions
	}{
		{"ctr", `printf '%s\n' "$@" | xargs -P 10 -n 1 ctr --namespace=k8s.io images pull --hosts-dir=/etc/containerd/certs.d >/dev/null`, lab.NodeOptions{Containerd: strongestContainerd()}},
		{"cri", `exec ` + lab.BinaryPath + ` pull "$@"`, lab.NodeOptions{Containerd: strongestContainerd(), Files: map[string]lab.File{lab.ConfigPath: configFile("images: {engine: cri}")}}},
		{"nodeinit", `exec ` + lab.BinaryPath + ` pull "$@"`, lab.NodeOptions{}},
	}
	fmt.Println("| Images | Puller | Median (spread) | Against C | Bytes received, against their size | Requests | nodeinit's peak memory |\n| --- | --- | --- | --- | --- | --- | --- |")
	for i, shape := range pullShapes(ctx, cluster, o) {
		if shape.rounds == 0 || !only.MatchString(shape.name) {
			continue
		}
		images, size, err := shape.push()
		if err != nil {
			return err
		}
		times, last := map[string][]time.Duration{}, map[string]pullCost{}
		for round := range shape.rounds {
			for _, puller := range pullers {
				puller.options.Name, puller.options.Igzip = fmt.Sprint(puller.name, i, "-", round), true
				cost, err := timePull(ctx, cluster, puller.options, append([]string{"sh", "-c", puller.command, "sh"}, images...))
				if err != nil {
					return err
				}
				cost.peak = max(cost.peak, last[puller.name].peak)
				times[puller.name], last[puller.name] = append(times[puller.name], cost.took), cost
			}
		}
		for _, puller := range pullers {
			own, cost := times[puller.name], last[puller.name]
			fmt.Printf("| %s, %.0f MB | %s | %s | %.2f | %.3f | %d | %.0f MB |\n", shape.name, float64(size)/1e6, puller.name, spread(own),
				median(own).Seconds()/min(median(times["ctr"]), median(times["cri"])).Seconds(), float64(cost.bytes)/float64(size), cost.requests, float64(cost.peak)/1e6)
		}
	}
	return nil
}

type pullCost struct {
	took                  time.Duration
	bytes, requests, peak int
}

func timePull(ctx context.Context, cluster *lab.Cluster, options lab.NodeOptions, argv []string) (cost pullCost, err error) {
	options.UserData = "#cloud-config\n{}\n"
	node, err := cluster.NewNode(options)
	if err != nil {
		return cost, err
	}
	defer func() { err = errors.Join(err, node.Remove()) }()
	if err := node.PowerOn(ctx); err != nil {
		return cost, err
	}
	if _, err := node.Output(ctx, "systemctl", "is-system-running", "--wait"); err != nil {
		return cost, err
	}
	syscall.Sync()
	peak, start := watchMemory(node), time.Now()
	_, err = node.Output(ctx, argv...)
	cost.took, cost.peak = time.Since(start), peak()
	cost.bytes, cost.requests = received(cluster, node)
	return cost, err
}

// strongestContainerd is what to add to the config of the lab's containerd, if that is version 2.
func strongestContainerd() string {
	if os.Getenv("NODEINIT_LAB_CONTAINERD") == "1.7" {
		return ""
	}
	return rangedFetch
}

// received counts what the registry has sent a node of the heavy images, in this boot.
func received(cluster *lab.Cluster, node *lab.Node) (size, requests int) {
	for _, r := range cluster.Registry.Requests() {
		if r.Client == node.IP && r.Start.After(node.PoweredOn()) && strings.HasPrefix(r.Repository, "heavy/") {
			size, requests = size+r.Bytes, requests+1
		}
	}
	return size, requests
}

// watchMemory follows the memory of a node's nodeinit and of its children, with the program's file counted once, until the function that it returns is called.
func watchMemory(node *lab.Node) (peak func() int) {
	stop, result := make(chan struct{}), make(chan int)
	go func() {
		most := 0
		for tick := time.Tick(200 * time.Millisecond); ; {
			// A child that has yet to exec has its parent's command line, and the very same memory.
			sum, counted := 0, map[string]bool{}
			commands, _ := filepath.Glob(node.Path("/proc/[0-9]*/cmdline")) // The pattern is valid.
			for _, path := range commands {
				argv, _ := os.ReadFile(path) // It may have ended.
				key := "RssAnon"
				if bytes.HasPrefix(argv, []byte(lab.BinaryPath)) {
					key = "VmHWM"
				} else if !bytes.HasSuffix(argv, []byte("exe\x00download\x00")) {
					continue
				}
				if counted[string(argv)] {
					continue
				}
				counted[string(argv)] = true
				status, _ := os.ReadFile(filepath.Join(filepath.Dir(path), "status"))
				sum += kilobytes(status, key)
			}
			most = max(most, sum)
			select {
			case <-tick:
			case <-stop:
				result <- most
				return
			}
		}
	}()
	return func() int {
		close(stop)
		return <-result
	}
}
