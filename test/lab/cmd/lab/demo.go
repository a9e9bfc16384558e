package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeinit/nodeinit/test/lab"
	"github.com/nodeinit/nodeinit/test/lab/history"
	"github.com/nodeinit/nodeinit/test/lab/registry"
)

const (
	crowdSize = 3
	demoLimit = 10 * time.Minute
)

func demo(ctx context.Context, cluster *lab.Cluster, plain bool) error {
	services, err := cluster.HeavyServices(ctx)
	if err != nil {
		return err
	}
	cluster.Registry.Add(lab.RemoteRegistry())
	node, err := cluster.NewNode(nodeOptions("node-1", plain))
	if err != nil {
		return err
	}
	recorder, err := cluster.Record(ctx, node.Name, history.Expectations{MaxPods: lab.VendorMaxPods})
	if err != nil {
		return err
	}
	defer recorder.Stop()
	for _, service := range services {
		service.Namespace = metav1.NamespaceSystem
		if _, err := cluster.Client.AppsV1().DaemonSets(service.Namespace).Create(ctx, service.DaemonSet(), metav1.CreateOptions{}); err != nil {
			return err
		}
		recorder.Expect(service.ID())
	}
	replicaSet := lab.Crowd{Namespace: metav1.NamespaceDefault, Name: "app", Size: crowdSize}.ReplicaSet()
	image, size, err := cluster.WorkloadImage(ctx, "app", 3)
	if err != nil {
		return err
	}
	replicaSet.Spec.Template.Spec.Containers[0].Image = image
	if _, err := cluster.Client.AppsV1().ReplicaSets(replicaSet.Namespace).Create(ctx, replicaSet, metav1.CreateOptions{}); err != nil {
		return err
	}
	if !plain {
		if err := cluster.ApplyManifests(ctx, "--pending-pods"); err != nil {
			return err
		}
	}

	fmt.Printf("%d DaemonSets, and %d pending pods with an image of %d MB, are waiting for a node. Powering one on.\n\n", len(services), crowdSize, size/1e6)
	if err := node.PowerOn(ctx); err != nil {
		return err
	}
	story := narrator{start: node.PoweredOn(), told: map[string]bool{}, services: map[string]bool{}, workloads: map[string]bool{}}
	for len(story.workloads) < crowdSize || len(story.services) < len(services) {
		select {
		case <-ctx.Done():
			return errors.New("interrupted")
		case <-time.After(200 * time.Millisecond):
		}
		if time.Since(story.start) > demoLimit {
			journal, _ := node.Journal(ctx, "nodeinit")
			return fmt.Errorf("after %s only %d services and %d workloads are Ready; nodeinit's journal:\n%s", demoLimit, len(story.services), len(story.workloads), journal)
		}
		story.tell(cluster.Registry.Requests(), recorder.History())
	}
	if err := recorder.Sync(ctx); err != nil {
		return err
	}
	if err := story.conclude(recorder.Violations(), plain); err != nil || plain {
		return err
	}
	for _, args := range [][]string{{"nodes"}, {"nodes", "--boot-times"}} {
		out, err := cluster.Nodeinit(ctx, args...)
		if err != nil {
			return err
		}
		fmt.Printf("\n$ nodeinit %s\n%s", strings.Join(args, " "), out)
	}
	return nil
}

// narrator prints each thing once, and sums up the crowd instead of naming every pod.
type narrator struct {
	start time.Time
	told  map[string]bool
	// services and workloads are those that have been Ready.
	services, workloads                    map[string]bool
	servicesReady, firstWorkAt, firstReady time.Time
}

func (n *narrator) tell(requests []registry.Request, recorded history.History) {
	lines := pullLines(requests)
	for _, line := range recorded.Timeline() {
		kubeletNoise := line.About == "event" && !strings.HasPrefix(line.Text, "nodeinit")
		// Until the release, the condition only repeats at length what the services' own lines say.
		waiting := strings.HasPrefix(line.Text, history.Condition+": False")
		if line.About != "workload" && !kubeletNoise && !waiting {
			lines = append(lines, line)
		}
	}
	for _, entry := range recorded {
		if text := n.count(entry); text != "" {
			lines = append(lines, history.Line{At: entry.At, About: "workload", Text: text})
		}
	}
	slices.SortStableFunc(lines, func(a, b history.Line) int { return a.At.Compare(b.At) })
	for _, line := range lines {
		if key := fmt.Sprint(line.Version, line.Text); !n.told[key] {
			n.told[key] = true
			fmt.Println(line.Format(n.start))
		}
	}
}

// count notes a pod's progress, and returns what there is to say of the crowd.
func (n *narrator) count(entry history.Entry) string {
	switch pod := entry.Pod; {
	case pod == nil:
	case pod.Ready && strings.HasPrefix(pod.DaemonSet, metav1.NamespaceSystem+"/") && !strings.Contains(pod.DaemonSet, "nodeinit"):
		if !n.services[pod.DaemonSet] {
			n.services[pod.DaemonSet], n.servicesReady = true, entry.At
		}
	case pod.Workload && n.firstWorkAt.IsZero():
		n.firstWorkAt = entry.At
		return "the first is bound: " + pod.Name
	case pod.Workload && pod.Ready && !n.workloads[pod.UID]:
		n.workloads[pod.UID] = true
		n.firstReady = cmp.Or(n.firstReady, entry.At)
		return fmt.Sprintf("%d of %d Ready", len(n.workloads), crowdSize)
	}
	return ""
}

// pullLines tells when each image was first asked for.
func pullLines(requests []registry.Request) []history.Line {
	var lines []history.Line
	for _, request := range requests {
		if name, heavy := strings.CutPrefix(request.Repository, lab.RemoteRegistry().Repository); heavy && request.Kind == "manifests" {
			lines = append(lines, history.Line{At: request.Start, About: "pull", Text: name + " started"})
		}
	}
	return lines
}

func (n *narrator) conclude(violations []history.Violation, plain bool) error {
	fmt.Printf("\nKubelet had reported every service as Ready after %.1f s. The first workload was bound after %.1f s, and Ready after %.1f s.\n",
		n.servicesReady.Sub(n.start).Seconds(), n.firstWorkAt.Sub(n.start).Seconds(), n.firstReady.Sub(n.start).Seconds())
	if plain {
		return nil
	}
	var errs []error
	for _, violation := range violations {
		errs = append(errs, errors.New(violation.String()))
	}
	if len(errs) == 0 {
		fmt.Println("The Node was created tainted, had full capacity before the taint went, and took no workload early.")
		fmt.Println("nodeinit pulled the pending pods' image while it held the node. To compare with a node that has no gate: lab demo -plain")
		fmt.Println("Raising the capacity restarts kubelet, which then reports each probed pod as not Ready for an instant.")
	}
	return errors.Join(errs...)
}
