package main

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeinit/nodeinit/test/lab"
	"github.com/nodeinit/nodeinit/test/lab/history"
)

// boot is a machine's first boot, as the cluster sees it.
type boot struct {
	cluster  *lab.Cluster
	recorder *lab.Recorder
	vm       *machine
}

func (b boot) check(ctx context.Context) error {
	told := map[string]bool{}
	if err := b.await(ctx, func() error {
		b.tell(told)
		return b.crowdRuns()
	}); err != nil {
		return err
	}
	if err := b.recorder.Sync(ctx); err != nil {
		return err
	}
	b.tell(told)
	fmt.Printf("%s\n\n", history.Line{At: time.Now(), About: "workload", Text: fmt.Sprint("all ", crowdSize, " Ready")}.Format(b.vm.poweredOn))

	return errors.Join(
		claim("the Node was created tainted and capped", b.createdHeld()),
		claim("it was released with no promise broken", b.released()),
		claim("the registry served it no blob", b.noBlob()),
		claim("it runs cgroup v2 with the systemd driver", b.await(ctx, func() error { return b.cgroups(ctx) })),
		claim("the registry does serve it an image that was not baked in", b.pullsAnother(ctx)),
	)
}

func claim(text string, err error) error {
	if err != nil {
		return fmt.Errorf("cannot show that %s: %w", text, err)
	}
	fmt.Println("ok:", text)
	return nil
}

func (b boot) await(ctx context.Context, try func() error) error {
	ctx, cancel := context.WithTimeout(ctx, *patience)
	defer cancel()
	for {
		err := try()
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("gave up waiting (%w): %w", context.Cause(ctx), err)
		case <-b.vm.process.Done:
			return fmt.Errorf("QEMU has ended: %w", err)
		case <-time.After(time.Second):
		}
	}
}

// tell prints the timeline's new lines about the Node and its services, and the first about a workload.
func (b boot) tell(told map[string]bool) {
	for _, line := range b.recorder.History().Timeline() {
		key := fmt.Sprint(line.Version, line.Text)
		if line.About == "workload" {
			key = line.About
		}
		if !told[key] && line.About != "event" && !strings.HasPrefix(line.Text, history.Condition) {
			told[key] = true
			fmt.Println(line.Format(b.vm.poweredOn))
		}
	}
}

func (b boot) crowdRuns() error {
	ready := map[string]bool{}
	for _, entry := range b.recorder.History() {
		if pod := entry.Pod; pod != nil && pod.Workload && pod.Ready {
			ready[pod.UID] = true
		}
	}
	if len(ready) < crowdSize {
		return fmt.Errorf("%d of %d workloads are Ready", len(ready), crowdSize)
	}
	return nil
}

// nodes returns the Node's versions, oldest first. There is one once a workload has run.
func (b boot) nodes() (nodes []*history.Node) {
	for _, entry := range b.recorder.History() {
		if entry.Node != nil {
			nodes = append(nodes, entry.Node)
		}
	}
	return nodes
}

func (b boot) createdHeld() error {
	first := b.nodes()[0]
	if !slices.Contains(first.Taints, history.StartupKey+":NoSchedule") || first.Capacity <= 0 || first.Capacity >= lab.VendorMaxPods {
		return fmt.Errorf("it had the taints %v and room for %d pods", first.Taints, first.Capacity)
	}
	return nil
}

func (b boot) released() error {
	var errs []error
	for _, violation := range b.recorder.Violations() {
		errs = append(errs, errors.New(violation.String()))
	}
	nodes := b.nodes()
	if last := nodes[len(nodes)-1]; last.Phase != "Released" || len(last.Taints) > 0 || last.Capacity != lab.VendorMaxPods {
		errs = append(errs, fmt.Errorf("it ended in the phase %q, with the taints %v and room for %d pods", last.Phase, last.Taints, last.Capacity))
	}
	return errors.Join(errs...)
}

// blobs returns the repository of each blob that the machine has asked for.
func (b boot) blobs() (repositories []string) {
	for _, request := range b.cluster.Registry.Requests() {
		if request.Client == b.vm.ip && request.Kind == "blobs" {
			repositories = append(repositories, request.Repository)
		}
	}
	return repositories
}

func (b boot) noBlob() error {
	if blobs := b.blobs(); len(blobs) > 0 {
		return fmt.Errorf("it asked for blobs of %v", blobs)
	}
	return nil
}

// pullsAnother shows that noBlob would have seen a download.
func (b boot) pullsAnother(ctx context.Context) error {
	const name = "not-baked"
	image, err := b.cluster.NewImage(ctx, name, 0)
	if err != nil {
		return err
	}
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: image}}},
	}
	if _, err := b.cluster.Client.CoreV1().Pods(metav1.NamespaceDefault).Create(ctx, pod, metav1.CreateOptions{}); err != nil {
		return err
	}
	return b.await(ctx, func() error {
		if !slices.Contains(b.blobs(), name) {
			return fmt.Errorf("it has asked for no blob of %s", image)
		}
		return nil
	})
}

func (b boot) cgroups(ctx context.Context) error {
	for path, want := range map[string]string{
		"metrics": `(?m)^kubelet_cgroup_version 2$`,
		// Kubelet's systemd driver makes the slices, and containerd's the scope.
		"metrics/cadvisor": `id="/kubepods\.slice/[^"]*\.slice/cri-containerd-\w+\.scope"`,
	} {
		metrics, err := b.cluster.Client.CoreV1().RESTClient().Get().AbsPath("/api/v1/nodes", nodeName, "proxy", path).Timeout(time.Minute).DoRaw(ctx)
		if err != nil {
			return fmt.Errorf("cannot read kubelet's /%s: %w", path, err)
		}
		if !regexp.MustCompile(want).Match(metrics) {
			return fmt.Errorf("nothing in kubelet's /%s matches %s", path, want)
		}
	}
	return nil
}
