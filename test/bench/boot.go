package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/test/lab"
	"github.com/nodeinit/nodeinit/test/lab/history"
)

// A setUp is one way to bring a node to work.
type setUp struct {
	name string
	// plain leaves nodeinit out. The node then counts as released at the instant that its services are Ready.
	plain, parallelPulls bool
	// ranged turns on containerd 2's own ranged fetch.
	ranged  bool
	noIgzip bool
	// listed gives nodeinit the images.
	listed, baked bool
	// more is added to a listed node's config.
	more string
}

func setUps() []setUp {
	return []setUp{
		{name: "A: stock kubelet", plain: true},
		{name: "B: kubelet with parallel pulls", plain: true, parallelPulls: true},
		{name: "C: B, with containerd's ranged fetch", plain: true, parallelPulls: true, ranged: true},
		{name: "nodeinit, no config"},
		{name: "the same, with no igzip", noIgzip: true},
		{name: "nodeinit, image list", listed: true},
		{name: "the same, images baked in", listed: true, baked: true},
	}
}

// A boot is what one node did. Its times count from power-on.
type boot struct {
	registered, released time.Duration
	// workload is when a pod that is created at the release is Ready.
	workload time.Duration
	// busy is the processor time that the whole machine spent until then, cluster and registry included.
	busy           time.Duration
	services       []serviceTimes
	peak, received int
	// pullAlone is how long the images took on a machine that did nothing else, if they were baked in.
	pullAlone time.Duration
}

type serviceTimes struct {
	name                     string
	asked, downloaded, ready time.Duration
}

// bootRig boots nodes, one at a time, under the heavy services.
type bootRig struct {
	cluster  *lab.Cluster
	services []lab.Service
	// userScript, if set, makes the nodes boot as on EKS, with a script in their user data that takes so long.
	userScript time.Duration
	// images is more of nodeinit's config, under that key.
	images string
	// mime is nodeinit's user data for EKS.
	mime            string
	linkRate, nodes int
}

func newBootRig(ctx context.Context, cluster *lab.Cluster) (*bootRig, error) {
	services, err := cluster.HeavyServices(ctx)
	if err != nil {
		return nil, err
	}
	for i := range services {
		services[i].Namespace = metav1.NamespaceSystem
		if _, err := cluster.Client.AppsV1().DaemonSets(metav1.NamespaceSystem).Create(ctx, services[i].DaemonSet(), metav1.CreateOptions{}); err != nil {
			return nil, err
		}
	}
	return &bootRig{cluster: cluster, services: services}, nil
}

func (r *bootRig) nodeOptions(s setUp) lab.NodeOptions {
	r.nodes++
	o := lab.NodeOptions{Name: fmt.Sprint("node-", r.nodes), Files: map[string]lab.File{}, Igzip: !s.noIgzip, LinkRate: r.linkRate}
	if s.plain {
		o.WithoutBinary, o.UserData = true, lab.PlainUserData
	}
	if s.parallelPulls {
		o.KubeletConfig = map[string]any{"serializeImagePulls": false}
	}
	if s.ranged {
		o.Containerd = rangedFetch
	}
	if r.userScript > 0 {
		// By default, nodeinit leaves containerd alone while any script of the user data can still run.
		r.images = cmp.Or(r.images, "startContainerd: always")
	}
	switch {
	case s.listed:
		var images []string
		for _, service := range r.services {
			images = append(images, strings.Fields(service.InitImage+" "+service.Image)...)
		}
		o.Files[lab.ConfigPath] = configFile("images: {pull: [" + strings.Join(images, ", ") + "], " + r.images + "}\n" + s.more)
	case r.images != "":
		o.Files[lab.ConfigPath] = configFile("images: {" + r.images + "}")
	}
	if r.userScript > 0 {
		o.EKS, o.UserData = &lab.EKS{}, fmt.Sprintf("#!/bin/sh\nsleep %.0f\n", r.userScript.Seconds())
		if !s.plain {
			o.UserData = lab.Multipart(r.mime, lab.Part{Type: "text/x-shellscript", Body: o.UserData})
		}
	}
	return o
}

func (r *bootRig) boot(ctx context.Context, s setUp) (b boot, err error) {
	options := r.nodeOptions(s)
	if s.baked {
		options.UserData = "#cloud-config\n{}\n"
	}
	node, err := r.cluster.NewNode(options)
	if err != nil {
		return b, err
	}
	defer func() { err = errors.Join(err, remove(ctx, r.cluster, node)) }()
	if s.baked {
		if b.pullAlone, err = bake(ctx, node); err != nil {
			return b, err
		}
	}
	recorder, err := r.cluster.Record(ctx, node.Name, history.Expectations{})
	if err != nil {
		return b, err
	}
	defer recorder.Stop()

	// Or this boot would pay for the last one's writes.
	syscall.Sync()
	busy := machineBusy()
	if err := node.PowerOn(ctx); err != nil {
		return b, err
	}
	peak := watchMemory(node)
	var end time.Time
	if err := await(ctx, node.Name, func() bool {
		if end = lifted(recorder.History()); s.plain {
			end = r.allReady(recorder.History())
		}
		return !end.IsZero()
	}); err != nil {
		return b, err
	}
	b.released, b.busy = end.Sub(node.PoweredOn()), machineBusy()-busy
	b.peak = peak()
	b.received, _ = received(r.cluster, node)
	if b.workload, err = r.firstWorkload(ctx, node, recorder); err != nil {
		return b, err
	}

	if i := slices.IndexFunc(recorder.History(), func(e history.Entry) bool { return e.Node != nil }); i >= 0 {
		b.registered = recorder.History()[i].At.Sub(node.PoweredOn())
	}

	ready := firstReady(recorder.History())
	if !s.plain {
		if err := ownView(ctx, node, ready); err != nil {
			return b, err
		}
	}
	for _, service := range r.services {
		b.services = append(b.services, r.timesOf(service, node, ready[service.ID()]))
	}
	return b, nil
}

func (r *bootRig) firstWorkload(ctx context.Context, node *lab.Node, recorder *lab.Recorder) (time.Duration, error) {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "first-on-" + node.Name}, Spec: lab.Crowd{}.ReplicaSet().Spec.Template.Spec}
	if _, err := r.cluster.Client.CoreV1().Pods(metav1.NamespaceDefault).Create(ctx, pod, metav1.CreateOptions{}); err != nil {
		return 0, err
	}
	var ready time.Time
	err := await(ctx, "the first workload", func() bool {
		h := recorder.History()
		if i := slices.IndexFunc(h, func(e history.Entry) bool { return e.Pod != nil && e.Pod.Name == pod.Name && e.Pod.Ready }); i >= 0 {
			ready = h[i].At
		}
		return !ready.IsZero()
	})
	return ready.Sub(node.PoweredOn()), err
}

// bake pulls the images on a boot of its own, and leaves the disk as an image builder would.
func bake(ctx context.Context, node *lab.Node) (took time.Duration, err error) {
	if err := node.PowerOn(ctx); err != nil {
		return 0, err
	}
	if _, err := node.Output(ctx, "cloud-init", "status", "--wait"); err != nil {
		return 0, err
	}
	start := time.Now()
	_, pullErr := node.Output(ctx, lab.BinaryPath, "pull")
	took = time.Since(start)
	_, cleanErr := node.Output(ctx, "cloud-init", "clean")
	return took, errors.Join(pullErr, cleanErr, node.WriteFile(ctx, lab.UserDataPath, lab.File{Content: lab.NodeinitUserData}), node.PowerOff())
}

// ownView sets the time at which nodeinit found each service ready.
func ownView(ctx context.Context, node *lab.Node, ready map[string]time.Time) error {
	status, err := statusOf(ctx, node)
	if err != nil {
		return err
	}
	// A node that gave up on a service would look fast.
	if !strings.Contains(status.Message, "services are healthy") {
		return fmt.Errorf("%s was not healthy: %s", node.Name, status.Message)
	}
	for _, span := range status.Timeline {
		if id, isService := strings.CutPrefix(span.Name, "DaemonSet "); isService {
			ready[id] = at(status, span.End)
		}
	}
	return nil
}

// statusOf waits for the release to show in the status.
func statusOf(ctx context.Context, node *lab.Node) (status api.Status, err error) {
	if _, err := node.Output(ctx, lab.BinaryPath, "status", "--watch"); err != nil {
		return status, err
	}
	out, err := node.Output(ctx, lab.BinaryPath, "status", "-o", "json")
	return status, errors.Join(err, json.Unmarshal([]byte(out), &status))
}

func at(status api.Status, seconds float64) time.Time {
	return status.BootTime.Add(time.Duration(seconds * float64(time.Second)))
}

func (r *bootRig) timesOf(service lab.Service, node *lab.Node, ready time.Time) serviceTimes {
	times := serviceTimes{name: service.Name, ready: ready.Sub(node.PoweredOn())}
	for _, request := range r.cluster.Registry.Requests() {
		image := lab.RegistryHost + "/" + request.Repository + ":1"
		if request.Client != node.IP || request.Start.Before(node.PoweredOn()) || (image != service.Image && image != service.InitImage) {
			continue
		}
		if times.asked == 0 {
			times.asked = request.Start.Sub(node.PoweredOn())
		}
		if request.Kind == "blobs" {
			times.downloaded = max(times.downloaded, request.End.Sub(node.PoweredOn()))
		}
	}
	return times
}

// lifted returns when the Node was first seen without the startup taint.
func lifted(h history.History) time.Time {
	for _, entry := range h {
		if entry.Node != nil && !slices.ContainsFunc(entry.Node.Taints, func(taint string) bool { return strings.HasPrefix(taint, history.StartupKey) }) {
			return entry.At
		}
	}
	return time.Time{}
}

func firstReady(h history.History) map[string]time.Time {
	ready := map[string]time.Time{}
	for _, entry := range slices.Backward(h) {
		if entry.Pod != nil && entry.Pod.Ready {
			ready[entry.Pod.DaemonSet] = entry.At
		}
	}
	return ready
}

func (r *bootRig) allReady(h history.History) (last time.Time) {
	ready := firstReady(h)
	for _, service := range r.services {
		switch at, isReady := ready[service.ID()]; {
		case !isReady:
			return time.Time{}
		case at.After(last):
			last = at
		}
	}
	return last
}

// remove takes the machine, its Node and its pods away.
func remove(ctx context.Context, cluster *lab.Cluster, node *lab.Node) error {
	removeErr := node.Remove()
	_, nodeErr := cluster.Kubectl(ctx, "delete", "node", "--ignore-not-found", node.Name)
	_, podsErr := cluster.Kubectl(ctx, "delete", "pods", "--all-namespaces", "--force", "--wait=false", "--field-selector=spec.nodeName="+node.Name)
	return errors.Join(removeErr, nodeErr, podsErr)
}
