package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"sync"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeinit/nodeinit/test/lab"
	"github.com/nodeinit/nodeinit/test/lab/history"
)

// A race is one way for pending pods to get a node.
type race struct {
	name string
	node setUp
	// gated keeps a plain node's pods away until the instant that its services are Ready.
	gated bool
	// granted gives the manifests --pending-pods.
	granted bool
	// images names the pods' images, with a pod for each. unused has no pod take the node after all.
	images []string
	unused bool
	// slow adds a DaemonSet that takes 30 s.
	slow bool
}

func races() []race {
	stock, tuned, one := setUp{plain: true, parallelPulls: true}, setUp{plain: true, parallelPulls: true, ranged: true}, []string{"app"}
	five := slices.Repeat([]string{"a", "b", "c", "d", "e"}, 4)
	return []race{
		{name: "C, with an ideal gate", node: tuned, gated: true, images: one},
		{name: "No gate, parallel pulls", node: stock, images: one},
		{name: "No gate, containerd as in C", node: tuned, images: one},
		{name: "nodeinit, no config", images: one},
		{name: "nodeinit, --pending-pods", granted: true, images: one},
		{name: "A guess that no pod uses", granted: true, images: one, unused: true},
		{name: "Slow DaemonSet: --pending-pods", granted: true, images: one, slow: true},
		{name: "20 pods, 5 images: C", node: tuned, gated: true, images: five},
		{name: "20 pods, 5 images: --pending-pods", granted: true, images: five},
		{name: "2 GB: C", node: tuned, gated: true, images: []string{"huge"}},
		{name: "2 GB: --pending-pods", granted: true, images: []string{"huge"}},
	}
}

// raceTimes count from power-on. ready is that of the last pod.
type raceTimes struct{ open, ready time.Duration }

// pendingPod times what a user waits for: from a node's power-on until the pods that were pending are Ready on it.
func pendingPod(ctx context.Context, cluster *lab.Cluster, o options) error {
	cluster.Registry.Add(lab.RemoteRegistry())
	only, err := regexp.Compile(o.only)
	if err != nil {
		return err
	}
	rig, err := newBootRig(ctx, cluster)
	if err != nil {
		return err
	}
	chosen, images := slices.DeleteFunc(races(), func(r race) bool { return !only.MatchString(r.name) }), map[string]string{}
	for _, r := range chosen {
		for _, name := range r.images {
			if images[name] == "" {
				if images[name], _, err = cluster.WorkloadImage(ctx, name, map[string]int{"app": 3, "huge": 13}[name]); err != nil {
					return err
				}
			}
		}
	}
	open, ready := make([][]time.Duration, len(chosen)), make([][]time.Duration, len(chosen))
	for round := range o.rounds {
		for i, r := range chosen {
			// The other cases take long, and no target rests on them.
			if round > 0 && (r.slow || r.unused || r.node.plain && !r.gated || r.images[0] != "app") {
				continue
			}
			times, err := rig.race(ctx, r, images)
			if err != nil {
				return fmt.Errorf("%s: %w", r.name, err)
			}
			open[i], ready[i] = append(open[i], times.open), append(ready[i], times.ready)
			fmt.Fprintf(os.Stderr, "round %d, %s: open at %.1f s, Ready at %.1f s\n", round+1, r.name, times.open.Seconds(), times.ready.Seconds())
		}
	}
	fmt.Println("| Set-up | Services ready, or released | Last pod Ready | Against C |\n| --- | --- | --- | --- |")
	for i, r := range chosen {
		ratio := ""
		if c := slices.IndexFunc(chosen, func(other race) bool { return other.gated && slices.Equal(other.images, r.images) }); c >= 0 && !r.unused && !r.slow {
			ratio = fmt.Sprintf("%.2f", median(ready[i]).Seconds()/median(ready[c]).Seconds())
		}
		fmt.Printf("| %s | %s | %s | %s |\n", r.name, spread(open[i]), spread(ready[i]), ratio)
	}
	return nil
}

func (r *bootRig) race(ctx context.Context, c race, images map[string]string) (times raceTimes, err error) {
	if err := r.cluster.ApplyManifests(ctx, fmt.Sprint("--pending-pods=", c.granted)); err != nil {
		return times, err
	}
	if c.slow {
		remove, err := r.addSlowService(ctx)
		if err != nil {
			return times, err
		}
		defer func() { err = errors.Join(err, remove()) }()
	}
	node, err := r.cluster.NewNode(r.nodeOptions(c.node))
	if err != nil {
		return times, err
	}
	defer func() {
		_, podsErr := r.cluster.Kubectl(ctx, "delete", "pods", "--all", "--force", "--wait=false")
		err = errors.Join(err, podsErr, remove(ctx, r.cluster, node))
	}()
	recorder, err := r.cluster.Record(ctx, node.Name, history.Expectations{})
	if err != nil {
		return times, err
	}
	defer recorder.Stop()
	createPods := sync.OnceValue(func() (err error) {
		for i, name := range c.images {
			err = errors.Join(err, r.createPod(ctx, fmt.Sprint(node.Name, "-", i), images[name], c.unused))
		}
		return err
	})
	if !c.gated {
		if err := createPods(); err != nil {
			return times, err
		}
	}

	syscall.Sync()
	if err := node.PowerOn(ctx); err != nil {
		return times, err
	}
	var open time.Time
	if err := await(ctx, node.Name, func() bool {
		if open = lifted(recorder.History()); c.node.plain {
			open = r.allReady(recorder.History())
		}
		return !open.IsZero()
	}); err != nil {
		return times, err
	}
	if times.open = open.Sub(node.PoweredOn()); c.unused {
		return times, nil
	}
	// The gate is ideal, so the time that the benchmark has taken to notice does not count.
	var late time.Duration
	if c.gated {
		late = time.Since(open)
	}
	if err := createPods(); err != nil {
		return times, err
	}
	return times, await(ctx, "the pods", func() bool {
		ready := map[string]bool{}
		for _, entry := range recorder.History() {
			if pod := entry.Pod; pod != nil && pod.Workload && pod.Ready && !ready[pod.Name] {
				ready[pod.Name], times.ready = true, entry.At.Sub(node.PoweredOn())-late
			}
		}
		return len(ready) == len(c.images)
	})
}

// createPod makes one that fits the node. If it is unused, it still cannot come there, for a reason that nodeinit does not look at.
func (r *bootRig) createPod(ctx context.Context, name, image string, unused bool) error {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: lab.Crowd{}.ReplicaSet().Spec.Template.Spec}
	if pod.Spec.Containers[0].Image = image; unused {
		absent := corev1.PodAffinityTerm{TopologyKey: corev1.LabelHostname, LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "absent"}}}
		pod.Spec.Affinity = &corev1.Affinity{PodAffinity: &corev1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{absent}}}
	}
	_, err := r.cluster.Client.CoreV1().Pods(metav1.NamespaceDefault).Create(ctx, pod, metav1.CreateOptions{})
	return err
}

func (r *bootRig) addSlowService(ctx context.Context) (remove func() error, err error) {
	ds := lab.Service{Namespace: metav1.NamespaceSystem, Name: "slow", Image: lab.AppImage, Port: 9100}.DaemonSet()
	ds.Spec.Template.Spec.Containers[0].ReadinessProbe.InitialDelaySeconds = 30
	sets := r.cluster.Client.AppsV1().DaemonSets(ds.Namespace)
	_, err = sets.Create(ctx, ds, metav1.CreateOptions{})
	return func() error { return sets.Delete(ctx, ds.Name, metav1.DeleteOptions{}) }, err
}
