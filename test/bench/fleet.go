package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/state"
	"github.com/nodeinit/nodeinit/test/lab"
)

const (
	fleetDaemonSets, fleetLanding = 20, 7
	// rolloutSpread is short so that the benchmark is.
	rolloutSpread = time.Minute
)

// A fleetRig is many simulated nodes on a real API server.
type fleetRig struct {
	cluster *lab.Cluster
	// targeting are the DaemonSets that the nodes get pods of, from the real controllers or else from themselves.
	targeting   []*appsv1.DaemonSet
	controllers bool
	nodes       []*simulated
	traffic     traffic
}

// fleetConfig costs the API server the most that a config can.
func fleetConfig() config.Config {
	cfg := config.Default()
	cfg.ConfigFrom.ConfigMap = api.DaemonSet
	return cfg
}

// smallFleet only boots, to show that a node costs the same in a fleet of any size.
func smallFleet(ctx context.Context, cluster *lab.Cluster, o options) error {
	return withFleet(ctx, cluster, o.nodes/10, o, func(context.Context, *fleetRig) error { return nil })
}

func fleet(ctx context.Context, cluster *lab.Cluster, o options) error {
	return withFleet(ctx, cluster, o.nodes, o, func(ctx context.Context, f *fleetRig) error {
		return errors.Join(f.rest(ctx, o.idleFor), f.rollOut(ctx), f.restartAPIServer(ctx))
	})
}

func withFleet(ctx context.Context, cluster *lab.Cluster, size int, o options, then func(context.Context, *fleetRig) error) error {
	cluster.StopControllers()
	targeting, err := createFleetDaemonSets(ctx, cluster)
	if err != nil {
		return err
	}
	if _, err := cluster.Kubectl(ctx, "--namespace", api.Namespace, "create", "configmap", api.Name,
		"--from-literal", config.ClusterKey+"="+configFile("").Content); err != nil {
		return err
	}
	f, start := &fleetRig{cluster: cluster, targeting: targeting}, time.Now()
	return f.run(ctx, size, time.Second/time.Duration(o.arrivals), func(ctx context.Context) error {
		took := time.Since(start)
		// The last nodes have yet to say so.
		if err := sleep(ctx, 5*time.Second); err != nil {
			return err
		}
		if err := f.printBoot(start, took); err != nil {
			return err
		}
		return then(ctx, f)
	})
}

// run powers the nodes on, each a while after the last, and calls then once all are released.
func (f *fleetRig) run(ctx context.Context, size int, apart time.Duration, then func(context.Context) error) error {
	// In memory, as each node's /run is, and so that a thousand nodes do not queue for one disk.
	dir, err := os.MkdirTemp("/dev/shm", "nodeinit-fleet")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)

	for i := range size {
		n, err := newSimulated(f.cluster, fmt.Sprint("node-", i), dir)
		if err != nil {
			return err
		}
		n.targeting, n.controllers, n.traffic, n.fail = f.targeting, f.controllers, &f.traffic, fail
		f.nodes = append(f.nodes, n)
	}
	start := time.Now()
	for i, n := range f.nodes {
		n.powerOn(ctx)
		defer n.stop()
		if err := sleep(ctx, time.Until(start.Add(time.Duration(i)*apart))); err != nil {
			return err
		}
	}
	if err := await(ctx, "the releases", func() bool {
		return !slices.ContainsFunc(f.nodes, func(n *simulated) bool { return !n.released.Load() })
	}); err != nil {
		return err
	}
	return then(ctx)
}

// createFleetDaemonSets returns those that land on the nodes, nodeinit's own first. The others are for another pool.
func createFleetDaemonSets(ctx context.Context, cluster *lab.Cluster) ([]*appsv1.DaemonSet, error) {
	sets := cluster.Client.AppsV1().DaemonSets(api.Namespace)
	own, err := sets.Get(ctx, api.Name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	targeting := []*appsv1.DaemonSet{own}
	for i := range fleetDaemonSets {
		service := lab.Service{Namespace: api.Namespace, Name: fmt.Sprint("service-", i), Image: lab.AppImage, Port: 9000 + i}
		if i >= fleetLanding {
			service.NodeSelector = map[string]string{"pool": "other"}
		}
		ds, err := sets.Create(ctx, service.DaemonSet(), metav1.CreateOptions{})
		if err != nil {
			return nil, err
		}
		if i < fleetLanding {
			targeting = append(targeting, ds)
		}
	}
	// Pods need it, and the controller that makes it may not have come to this namespace.
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "default"}}
	_, _ = cluster.Client.CoreV1().ServiceAccounts(api.Namespace).Create(ctx, account, metav1.CreateOptions{})
	return targeting, nil
}

func (f *fleetRig) rest(ctx context.Context, period time.Duration) error {
	start := time.Now()
	if err := sleep(ctx, period); err != nil {
		return err
	}
	return f.printRest(start)
}

// rollOut gives every node a new config at the same moment.
func (f *fleetRig) rollOut(ctx context.Context) error {
	cfg := fleetConfig()
	cfg.RolloutLabels = []config.RolloutLabel{{Key: "logging", Value: "true", Spread: rolloutSpread}}
	start := time.Now()
	watch, err := f.cluster.Client.CoreV1().Nodes().Watch(ctx, metav1.ListOptions{LabelSelector: "logging=true", TimeoutSeconds: new(int64(600))})
	if err != nil {
		return err
	}
	defer watch.Stop()
	for _, n := range f.nodes {
		if !n.agent.Reconfigure(state.Loaded{Config: cfg}) {
			return errors.New("the config cannot be reloaded in place")
		}
	}
	labelled := map[string]time.Duration{}
	for event := range watch.ResultChan() {
		if node, ok := event.Object.(*corev1.Node); ok && labelled[node.Name] == 0 {
			labelled[node.Name] = time.Since(start)
		}
		if len(labelled) == len(f.nodes) {
			printRollout(labelled)
			return nil
		}
	}
	return fmt.Errorf("only %d nodes have set their label", len(labelled))
}

func (f *fleetRig) restartAPIServer(ctx context.Context) error {
	f.cluster.StopAPIServer()
	start := time.Now()
	if err := f.cluster.StartAPIServer(ctx); err != nil {
		return err
	}
	down := time.Since(start)
	for deadline := start.Add(5 * time.Minute); time.Now().Before(deadline); {
		if err := sleep(ctx, 10*time.Second); err != nil {
			return err
		}
		events, err := f.requestsSince(start)
		if err != nil {
			return err
		}
		if printReconnections(events, start, down, 2*len(f.nodes)) {
			return nil
		}
	}
	return errors.New("not every watch came back after the API server's restart")
}

// pendingFleet boots 100 nodes among 2,000 pending pods, without the grant to list those and with it.
func pendingFleet(granted bool) func(context.Context, *lab.Cluster, options) error {
	return func(ctx context.Context, cluster *lab.Cluster, o options) error {
		if err := cluster.ApplyManifests(ctx, fmt.Sprint("--pending-pods=", granted)); err != nil {
			return err
		}
		cluster.StopControllers()
		group, creating := errgroup.WithContext(ctx)
		group.SetLimit(8)
		for i := range 2000 {
			group.Go(func() error { return createUnschedulable(creating, cluster, i) })
		}
		if err := group.Wait(); err != nil {
			return err
		}
		before, err := apiServerCPU(ctx, cluster)
		if err != nil {
			return err
		}
		return withFleet(ctx, cluster, o.nodes/10, o, func(context.Context, *fleetRig) error {
			after, err := apiServerCPU(ctx, cluster)
			fmt.Printf("\nThe API server took %.1f s of CPU time.\n", after-before)
			return err
		})
	}
}

// createUnschedulable makes a pod of about a real one's size.
func createUnschedulable(ctx context.Context, cluster *lab.Cluster, i int) error {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("pending-", i)}, Spec: lab.Crowd{}.ReplicaSet().Spec.Template.Spec}
	container := &pod.Spec.Containers[0]
	container.Image = fmt.Sprint(lab.RegistryHost, "/app-", i%20, ":1")
	for j := range 30 {
		container.Env = append(container.Env, corev1.EnvVar{Name: fmt.Sprint("SETTING_", j), Value: rand.Text()})
	}
	pods := cluster.Client.CoreV1().Pods(metav1.NamespaceDefault)
	pod, err := pods.Create(ctx, pod, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable}}
	_, err = pods.UpdateStatus(ctx, pod, metav1.UpdateOptions{})
	return err
}

func apiServerCPU(ctx context.Context, cluster *lab.Cluster) (seconds float64, err error) {
	metrics, err := cluster.Kubectl(ctx, "get", "--raw", "/metrics")
	if err != nil {
		return 0, err
	}
	_, value, _ := strings.Cut(metrics, "\nprocess_cpu_seconds_total ")
	_, err = fmt.Sscan(value, &seconds)
	return seconds, err
}
