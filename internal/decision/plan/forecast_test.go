package plan

import (
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/config"
)

func TestNormalize(t *testing.T) {
	digest := "@sha256:" + strings.Repeat("a", 64)
	for ref, want := range map[string]string{
		"busybox": "docker.io/library/busybox:latest", "localhost:5000/a:1": "localhost:5000/a:1",
		"a/b:1" + digest: "docker.io/a/b" + digest, "": "", "Bad\x1b": "", "${IMAGE}": "",
	} {
		if got, err := Normalize(ref); got != want || (err != nil) != (want == "") || (err != nil && strings.Contains(err.Error(), "\x1b")) {
			t.Errorf("%q: got %q, %v; want %q", ref, got, err, want)
		}
	}
}

func TestNode(t *testing.T) {
	want := map[string]string{
		"kubernetes.io/os": "windows", "beta.kubernetes.io/os": "windows", "kubernetes.io/hostname": "n1",
		"kubernetes.io/arch": runtime.GOARCH, "beta.kubernetes.io/arch": runtime.GOARCH,
	}
	windows, linux := Node("n1", map[string]string{"kubernetes.io/os": "windows"}, nil), Node("n1", nil, nil)
	if diff := cmp.Diff(want, windows.Labels); diff != "" {
		t.Error(diff)
	}
	if ds := daemonSet(t, "x", "os: {name: windows}"); Targets(ds, linux, nil) || !Targets(ds, windows, nil) {
		t.Error("spec.os.name is not respected")
	}
	if !Targets(daemonSet(t, "x", "os: {name: linux}"), &corev1.Node{}, nil) {
		t.Error("a Node with no labels is not taken for Linux")
	}
}

func TestPredict(t *testing.T) {
	in := Input{Config: config.Default(), Node: Node("n", nil, nil), Own: "ns/own", DaemonSets: []*appsv1.DaemonSet{
		daemonSet(t, "a-late", "containers: [{image: 'late:1'}, {image: 'docker.io/library/shared:1'}]"),
		daemonSet(t, "b-net", "{tolerations: [{operator: Exists}], containers: [{image: 'shared:1'}, {name: c, image: $X}]}"),
		daemonSet(t, "c-ignored", "containers: [{image: ignored}, {image: 'local:1', imagePullPolicy: Never}]"),
		daemonSet(t, "a-gpu", "{nodeSelector: {pool: gpu}, containers: [{image: gpu}]}"),
	}, StaticPods: []*corev1.Pod{{Spec: corev1.PodSpec{Containers: []corev1.Container{{Image: "static:1"}}}}}}
	in.Config.Images.Pull = config.ImagesOf("first:1")
	in.Config.DaemonSets.Ignore, in.Config.DaemonSets.Require = []string{"ns/c-*"}, []string{"ns/gone", "ns/a-gpu"}
	in.Config.DaemonSets.CordonWindow = config.NoWindow

	f := Predict(in)
	if got := strings.ReplaceAll(strings.Join(f.Images, " "), "docker.io/library/", ""); got != "static:1 shared:1 first:1 late:1 ignored:latest" {
		t.Errorf("the images are %s", got)
	}
	var got []string
	for _, e := range f.DaemonSets {
		got = append(got, e.Name+":"+e.Obstacle+strings.Repeat("!", len(e.Lacks)))
	}
	if want := []string{"a-late:!!", "b-net:", "c-ignored:", "a-gpu:needs pool=gpu"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	warnings := []string{"not a valid reference", "the default for the tag latest", "ns/a-gpu is required, but it needs pool=gpu", "ns/gone is required"}
	if !slices.EqualFunc(f.Warnings, warnings, strings.Contains) {
		t.Errorf("got %q, want %q", f.Warnings, warnings)
	}

	for name, c := range map[string]struct {
		change func(*Input)
		want   int
	}{
		"as it is":   {func(*Input) {}, 7},
		"own listed": {func(in *Input) { in.DaemonSets = append(in.DaemonSets, daemonSet(t, "own", "{}")) }, 7},
		"small node": {func(in *Input) { in.Capacity = 4 }, 4},
		"none":       {func(in *Input) { in.Config.MaxPods.Startup = config.NoReduction }, 0},
		"other key":  {func(in *Input) { in.Config.Taint.Key = "example.com/new" }, 0},
		"insisted":   {func(in *Input) { in.Config.Taint.Key, in.Config.MaxPods.Startup = "example.com/new", 30 }, 7},
		"EKS":        {func(in *Input) { in.Node = Node("n", map[string]string{"eks.amazonaws.com/nodegroup": "a"}, nil) }, 0},
		"1.35.0":     {func(in *Input) { in.Facts.KubeletVersion = "1.35.0" }, 0},
		"the VPC CNI": {func(in *Input) {
			in.Config.MaxPods.Startup = 30
			in.DaemonSets = append(in.DaemonSets, daemonSet(t, "cni", "containers: [{image: ecr.example/amazon-k8s-cni:v1.23.1}]"))
		}, 0},
		"Karpenter's host": {func(in *Input) { in.Node = Node("n", map[string]string{"karpenter.sh/controller": "true"}, nil) }, 7},
		"Karpenter":        {func(in *Input) { in.Node = Node("n", map[string]string{"karpenter.sh/nodepool": "a"}, nil) }, 0},
	} {
		changed := in
		c.change(&changed)
		if got := Predict(changed).MaxPods; got != c.want {
			t.Errorf("%s: the cap is %d, want %d", name, got, c.want)
		}
	}
}

func TestHowADaemonSetGetsItsPod(t *testing.T) {
	const startup, status = api.DefaultTaintKey, api.StatusTaintKey
	tainting := func(in *Input) { in.Config.Checks = []config.Check{{WhenFailing: config.TaintNode}} }
	for name, c := range map[string]struct {
		spec   string
		change func(*Input)
		want   Admission
		lacks  []string
	}{
		"tolerates all":       {"tolerations: [{operator: Exists}]", tainting, ByToleration, nil},
		"tolerates nothing":   {"{}", func(*Input) {}, ByCordonWindow, nil},
		"a check that taints": {"{}", tainting, ByCordonWindow, []string{status}},
		"never":               {"{}", func(in *Input) { in.Config.DaemonSets.CordonWindow = config.NoWindow }, AfterRelease, []string{startup, status}},
		"Karpenter":           {"{}", func(in *Input) { in.Node.Labels["karpenter.sh/nodepool"] = "a" }, AfterRelease, []string{startup, status}},
		"the controller":      {"{}", func(in *Input) { in.Config.Taint.LiftedBy = config.ByController }, AfterRelease, []string{startup}},
		"another pool":        {"nodeSelector: {pool: gpu}", tainting, "", nil},
	} {
		in := Input{Config: config.Default(), Node: Node("n", nil, nil), DaemonSets: []*appsv1.DaemonSet{daemonSet(t, "a", c.spec)}}
		c.change(&in)
		if got := Predict(in).DaemonSets[0]; got.GetsPod != c.want || !slices.Equal(got.Lacks, c.lacks) || (got.Advice.Text != "") != (c.lacks != nil) {
			t.Errorf("%s: got %+v, want %q, lacking %q", name, got, c.want, c.lacks)
		}
	}
}

func TestAlwaysPulled(t *testing.T) {
	digest := "@sha256:" + strings.Repeat("a", 64)
	for image, want := range map[string]bool{"a": true, "a:latest": true, "a:latest" + digest: true, "host:5000/a": true, "a:1": false, "a" + digest: false} {
		if got := alwaysPulled(&corev1.Container{Image: image}); got != want {
			t.Errorf("%s: got %t", image, got)
		}
	}
	if alwaysPulled(&corev1.Container{Image: "a", ImagePullPolicy: corev1.PullIfNotPresent}) {
		t.Error("a policy that is set loses to the default")
	}
}
