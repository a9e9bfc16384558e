package main

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/decision/scheduling"
	"github.com/nodeinit/nodeinit/test/lab"
	"github.com/nodeinit/nodeinit/test/lab/history"
)

const burstDaemonSets = 10

// burstTimes is when things happened to one node.
type burstTimes struct {
	lastPodCreated, released time.Time
	windows                  int
	inWindow                 bool
}

// burst has many nodes join at once under the real controller manager and scheduler, at their default rates, at which the DaemonSet
// controller is far behind. With tolerations the pods need no cordon window, which is the control. A pod is Ready as soon as it is bound.
func burst(tolerant bool) func(context.Context, *lab.Cluster, options) error {
	return func(ctx context.Context, cluster *lab.Cluster, o options) error {
		cluster.StopControllers()
		// A simulated kubelet sends no heartbeat.
		if err := cluster.StartControllers(nil, []string{"--node-monitor-grace-period=1h"}); err != nil {
			return err
		}
		f := &fleetRig{cluster: cluster, controllers: true}
		if _, err := cluster.Kubectl(ctx, "--namespace", api.Namespace, "create", "configmap", api.Name, "--from-literal", "config.yaml="+configFile("").Content); err != nil {
			return err
		}
		for i := range burstDaemonSets {
			ds := lab.Service{Namespace: metav1.NamespaceDefault, Name: fmt.Sprint("service-", i), Image: lab.AppImage, Port: 9000 + i}.DaemonSet()
			if !tolerant {
				ds.Spec.Template.Spec.Tolerations = nil
			}
			ds, err := cluster.Client.AppsV1().DaemonSets(ds.Namespace).Create(ctx, ds, metav1.CreateOptions{})
			if err != nil {
				return err
			}
			f.targeting = append(f.targeting, ds)
		}
		if err := await(ctx, "the DaemonSet controller", func() bool {
			ds, err := cluster.Client.AppsV1().DaemonSets(metav1.NamespaceDefault).Get(ctx, f.targeting[0].Name, metav1.GetOptions{})
			return err == nil && ds.Status.ObservedGeneration > 0
		}); err != nil {
			return err
		}

		ctx, stop := context.WithCancelCause(ctx)
		defer stop(nil)
		w := &burstWatch{cluster: cluster, nodes: map[string]*burstTimes{}}
		if err := w.start(ctx, stop); err != nil {
			return err
		}
		start := time.Now()
		return f.run(ctx, o.nodes/10, 0, func(ctx context.Context) error {
			if err := sleep(ctx, time.Second); err != nil {
				return err
			}
			requests, err := f.requestsSince(start)
			w.print(start, len(requests))
			return err
		})
	}
}

// A burstWatch notes the times, and plays each node's kubelet for its pods.
type burstWatch struct {
	cluster *lab.Cluster
	mu      sync.Mutex
	nodes   map[string]*burstTimes
}

func (w *burstWatch) note(node string, change func(*burstTimes)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.nodes[node] == nil {
		w.nodes[node] = new(burstTimes)
	}
	change(w.nodes[node])
}

func (w *burstWatch) start(ctx context.Context, fail context.CancelCauseFunc) error {
	pods, err := w.cluster.Client.CoreV1().Pods("").Watch(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	nodes, err := w.cluster.Client.CoreV1().Nodes().Watch(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	kubelet := &simulated{admin: w.cluster.Client, fail: fail}
	go func() {
		for event := range pods.ResultChan() {
			switch pod, ok := event.Object.(*corev1.Pod); {
			case !ok:
			case event.Type == watch.Added:
				// The controller names the node in the pod's affinity.
				node := pod.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms[0].MatchFields[0].Values[0]
				w.note(node, func(t *burstTimes) { t.lastPodCreated = time.Now() })
			case pod.Spec.NodeName != "" && pod.Status.StartTime == nil:
				go kubelet.turnReady(ctx, pod, pod.OwnerReferences[0].Name)
			}
		}
	}()
	go func() {
		for event := range nodes.ResultChan() {
			if node, ok := event.Object.(*corev1.Node); ok {
				w.note(node.Name, func(t *burstTimes) {
					if scheduling.HasCordonRecord(node) && !t.inWindow {
						t.windows++
					}
					if t.inWindow = scheduling.HasCordonRecord(node); t.released.IsZero() && !scheduling.HasTaint(node.Spec.Taints, history.StartupKey) {
						t.released = time.Now()
					}
				})
			}
		}
	}()
	return nil
}

func (w *burstWatch) print(start time.Time, requests int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	var created, released, after []time.Duration
	var windows []int
	for _, t := range w.nodes {
		created, released = append(created, t.lastPodCreated.Sub(start)), append(released, t.released.Sub(start))
		after, windows = append(after, t.released.Sub(t.lastPodCreated)), append(windows, t.windows)
	}
	fmt.Printf("| For each of %d nodes | |\n| --- | --- |\n", len(w.nodes))
	fmt.Printf("| Its last pod is created after | %s |\n| It is released after | %s |\n| From the one to the other | %s |\n", spread(created), spread(released), spread(after))
	fmt.Printf("| Cordon windows | %d to %d |\n| Requests | %.0f |\n", slices.Min(windows), slices.Max(windows), float64(requests)/float64(len(w.nodes)))
}
