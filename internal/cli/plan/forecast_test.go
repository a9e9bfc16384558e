package plan

import (
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/scheduling"
	"github.com/nodeinit/nodeinit/test/fixture"
)

func TestPredict(t *testing.T) {
	in := Input{Config: config.Default(), Node: scheduling.Node("n", nil, nil), Own: "ns/own", DaemonSets: []*appsv1.DaemonSet{
		fixture.DaemonSet(t, "a-late", "containers: [{image: 'late:1'}, {image: 'docker.io/library/shared:1'}]"),
		fixture.DaemonSet(t, "b-net", "{tolerations: [{operator: Exists}], containers: [{image: 'shared:1'}, {name: c, image: $X}]}"),
		fixture.DaemonSet(t, "c-ignored", "containers: [{image: ignored}, {image: 'local:1', imagePullPolicy: Never}]"),
		fixture.DaemonSet(t, "a-gpu", "{nodeSelector: {pool: gpu}, containers: [{image: gpu}]}"),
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
		"own listed": {func(in *Input) { in.DaemonSets = append(in.DaemonSets, fixture.DaemonSet(t, "own", "{}")) }, 7},
		"small node": {func(in *Input) { in.Capacity = 4 }, 4},
		"none":       {func(in *Input) { in.Config.MaxPods.Startup = config.NoReduction }, 0},
		"other key":  {func(in *Input) { in.Config.Taint.Key = "example.com/new" }, 0},
		"insisted":   {func(in *Input) { in.Config.Taint.Key, in.Config.MaxPods.Startup = "example.com/new", 30 }, 7},
		"EKS": {func(in *Input) {
			in.Node = scheduling.Node("n", map[string]string{"eks.amazonaws.com/nodegroup": "a"}, nil)
		}, 0},
		"1.35.0": {func(in *Input) { in.Facts.KubeletVersion = "1.35.0" }, 0},
		"the VPC CNI": {func(in *Input) {
			in.Config.MaxPods.Startup = 30
			in.DaemonSets = append(in.DaemonSets, fixture.DaemonSet(t, "cni", "containers: [{image: ecr.example/amazon-k8s-cni:v1.23.1}]"))
		}, 0},
		"Karpenter's host": {func(in *Input) {
			in.Node = scheduling.Node("n", map[string]string{"karpenter.sh/controller": "true"}, nil)
		}, 7},
		"Karpenter": {func(in *Input) { in.Node = scheduling.Node("n", map[string]string{"karpenter.sh/nodepool": "a"}, nil) }, 0},
	} {
		changed := in
		c.change(&changed)
		if got := Predict(changed).MaxPods; got != c.want {
			t.Errorf("%s: the reduced maxPods is %d, want %d", name, got, c.want)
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
		in := Input{Config: config.Default(), Node: scheduling.Node("n", nil, nil), DaemonSets: []*appsv1.DaemonSet{fixture.DaemonSet(t, "a", c.spec)}}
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
