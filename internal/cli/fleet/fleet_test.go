package fleet

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/cli/terminal"
	"github.com/nodeinit/nodeinit/internal/decision/scheduling"
)

var now = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

type edit func(*corev1.Node)

func object(name string, phase api.Phase, edits ...edit) *corev1.Node {
	n := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, CreationTimestamp: metav1.NewTime(now.Add(-time.Hour)), Labels: map[string]string{}, Annotations: map[string]string{}},
		Status:     corev1.NodeStatus{Capacity: corev1.ResourceList{corev1.ResourcePods: resource.MustParse("16")}},
	}
	if phase != "" {
		n.Labels[api.PhaseLabel], n.Annotations[api.InfoAnnotation] = string(phase), "version=v1,config=abc"
		n.Status.Conditions = []corev1.NodeCondition{{Type: api.ReadyCondition, Message: "Its message.", LastHeartbeatTime: metav1.NewTime(now.Add(-6 * time.Minute))}}
	}
	for _, e := range edits {
		e(n)
	}
	return n
}

func tainted(key string) edit {
	return func(n *corev1.Node) { n.Spec.Taints = []corev1.Taint{{Key: key, Effect: corev1.TaintEffectNoSchedule}} }
}

func summary(s api.Summary) edit {
	return func(n *corev1.Node) { n.Annotations[api.StatusAnnotation] = s.JSON() }
}

func waiting(names ...string) edit {
	s := api.Summary{Since: now.Add(-90 * time.Second), MaxPods: 110}
	for _, name := range names {
		s.Waiting = append(s.Waiting, api.Wait{Name: name, Reason: "is late", Since: s.Since, Fix: "look"})
	}
	return summary(s)
}

func silent(n *corev1.Node) {
	n.Status.Conditions[0].LastHeartbeatTime.Time = now.Add(-9 * time.Minute)
}

func TestWhichNodesAreStuck(t *testing.T) {
	held := tainted(api.DefaultTaintKey)
	label := func(key string) edit { return func(n *corev1.Node) { n.Labels[key] = "true" } }
	for _, c := range []struct {
		node *corev1.Node
		want string
	}{
		{object("without nodeinit", "", tainted("dedicated")), "reduced"},
		{object("released", api.Released, summary(api.Summary{})), ""},
		{object("held", api.Holding, held, waiting("check a")), "stuck tainted reduced"},
		{object("held, with a small kubelet", api.Holding, held, summary(api.Summary{})), "stuck tainted"},
		{object("degraded", api.Degraded), "stuck"},
		{object("observing", api.Starting, label(api.ObservingLabel), summary(api.Summary{})), ""},
		{object("dead", api.Released, silent), "stuck silent"},
		{object("never started", "", tainted("example.com/own"), label("karpenter.sh/nodepool")), "stuck silent tainted"},
		{object("just registered", "", held, func(n *corev1.Node) { n.CreationTimestamp.Time = now }), "stuck tainted reduced"},
		{object("with no record, on EC2", api.Holding, held, label("eks.amazonaws.com/nodegroup")), "stuck tainted reduced"},
	} {
		n := read(c.node, "example.com/own", now)
		var got []string
		for i, is := range []bool{n.Stuck, n.Silent, n.Tainted, n.Reduced} {
			if is {
				got = append(got, []string{"stuck", "silent", "tainted", "reduced"}[i])
			}
		}
		if strings.Join(got, " ") != c.want || n.Stuck && len(n.Waiting) == 0 {
			t.Errorf("%s: got %q, waiting for %v; want %q", n.Name, got, n.Waiting, c.want)
		}
	}
}

func TestTheNodeItselfComesFirst(t *testing.T) {
	off := func(n *corev1.Node) {
		n.Status.Conditions = append(n.Status.Conditions, corev1.NodeCondition{Type: corev1.NodeReady, Status: corev1.ConditionUnknown, LastTransitionTime: metav1.NewTime(now)})
	}
	annotated := func(key, value string) edit { return func(n *corev1.Node) { n.Annotations[key] = value } }
	boot := func(b api.Boot) edit { return annotated(api.BootAnnotation, b.JSON()) }
	pullError := api.Summary{PullErrors: []api.Pull{{Image: "a:1", Error: "denied"}}}
	for want, c := range map[string]struct {
		node  *corev1.Node
		stuck bool
	}{
		"Unknown 60m v1 abc Unreachable 6m":        {object("a", api.Released, off), true},
		"Released 60m v1 abc Open 6m":              {object("a", api.Holding, summary(api.Summary{TaintKey: api.DefaultTaintKey})), true},
		"unreadable,Missing":                       {object("a", api.Released, annotated(api.InfoAnnotation, "version=v0,config=unreadable")), true},
		"(is held after a reboot)":                 {object("a", api.Holding, tainted(api.StatusTaintKey), boot(api.Boot{Reboot: true})), true},
		"(released without something":              {object("a", api.Released, boot(api.Boot{Cause: api.CauseGaveUp})), false},
		"<none> Adopted":                           {object("a", api.Released, boot(api.Boot{Cause: api.CauseAdopted, Stages: map[string]float64{"Starting": 9e5}})), false},
		"(cannot pre-pull a:1)":                    {object("a", api.Released, summary(pullError)), false},
		"(check disk fails, and is set aside by a": {object("a", api.Released, summary(api.Summary{Failing: []api.Check{{Name: "disk"}}})), false},
	} {
		n := read(c.node, "", now)
		if row := strings.Join(strings.Fields(Table([]Node{n}, true, now)), " "); !strings.Contains(row, want) || n.Stuck != c.stuck {
			t.Errorf("got %q, stuck %t; want %q", row, n.Stuck, want)
		}
	}
}

func TestWhatIsNotNodeinitsStaysOnTheNode(t *testing.T) {
	claiming := read(object("a", api.Holding, tainted("dedicated"), summary(api.Summary{TaintKey: "dedicated"})), "", now)
	if _, differs := scheduling.MergeTaints(claiming.Object, claiming.TaintKeys, nil); differs || !claiming.Held() {
		t.Errorf("a node has had another party's taint taken for nodeinit's")
	}
}

func TestTheChartOfAHeldNodeRunsToNow(t *testing.T) {
	boot := api.Boot{Time: now.Add(-5 * time.Minute), Stages: map[string]float64{"Holding": 3}, Waits: []api.Step{{Name: "check a", End: 3}}}
	n := read(object("a", api.Holding, waiting("check a"), func(n *corev1.Node) { n.Annotations[api.BootAnnotation] = boot.JSON() }), "", now)
	if text := terminal.StatusAndTimeline(n.Status(), now); !strings.Contains(text, "check a: 300.0 s") {
		t.Error(text)
	}
}

func TestTheTables(t *testing.T) {
	held := tainted(api.DefaultTaintKey)
	nodes := Read([]*corev1.Node{
		object("c", api.Holding, held, waiting("DaemonSet ns/cni", "check a", "check b")), object("b", api.Holding, held, waiting("check b")),
		object("d", api.Holding, held, waiting("check a"), silent), object("a", ""),
	}, "", now)
	const list = `NAME   PHASE     FOR   VERSION   CONFIG   NODE      REPORTED   WAITING FOR
a      <none>    60m   <none>    <none>   Open      <none>     <none>
b      Holding   90s   v1        abc      Tainted   6m         check b
c      Holding   90s   v1        abc      Tainted   6m         DaemonSet ns/cni, check a, 1 more
d      Holding   90s   v1        abc      Tainted   9m         nodeinit
`
	const causes = `Waiting for check b: 2 nodes
  b   Holding   90s   is late
  c   Holding   90s   is late
  For b: look

Waiting for DaemonSet ns/cni: 1 node
  c   Holding   90s   is late
  For c: look

Waiting for check a: 1 node
  c   Holding   90s   is late
  For c: look

Waiting for nodeinit: 1 node
  d   Holding   9m   has stopped reporting
  For d: ` + deadFix + "\n"
	if diff := cmp.Diff(list+causes, Table(nodes, false, now)+ByCause(Stuck(nodes), false, now)); diff != "" {
		t.Error(diff)
	}
	text, _ := json.Marshal(nodes[1])
	if want := `{"name":"b","phase":"Holding","since":"2030-01-01T11:58:30Z","waiting":[{"name":"check b","reason":"is late","since":"2030-01-01T11:58:30Z","fix":"look"}],"version":"v1","configHash":"abc",` +
		`"state":"Tainted","reported":"2030-01-01T11:54:00Z","notes":[]}`; string(text) != want {
		t.Errorf("got %s", text)
	}
}

func TestBootTimes(t *testing.T) {
	var objects []*corev1.Node
	add := func(b api.Boot) {
		objects = append(objects, object(fmt.Sprint(len(objects)), api.Released, func(n *corev1.Node) { n.Annotations[api.BootAnnotation] = b.JSON() }))
	}
	for i := range 100 {
		last := []string{"DaemonSet ns/cni", "DaemonSet ns/cni", "DaemonSet ns/cni", "check a"}[i%4]
		add(api.Boot{Cause: api.CauseHealthy, Stages: map[string]float64{"Starting": 2, "Holding": float64(i + 1)}, Waits: []api.Step{{Name: last, Start: 1, End: 4}}})
	}
	for _, other := range []api.Boot{{Cause: api.CauseAdopted}, {Cause: api.CauseHealthy, Reboot: true}, {}} {
		add(other)
	}
	want := BootTimes{
		Boots: 100, Causes: map[string]int{"Healthy": 100}, LastPulls: []Times{}, FirstWorkloads: []FirstWorkloads{},
		Stages:    []Times{{"Starting", 100, 2, 2, 2, 2}, {"Holding", 100, 50, 90, 99, 100}, {"Total", 100, 52, 92, 101, 102}},
		LastWaits: []Times{{"DaemonSet ns/cni", 75, 3, 3, 3, 3}, {"check a", 25, 3, 3, 3, 3}},
	}
	if diff := cmp.Diff(want, SumUp(Read(objects, "", now))); diff != "" {
		t.Error(diff)
	}
}

func TestANodesTextNeverReachesTheTerminalAsControlCodes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pieces := []string{"\x1b[2J", "\x1b]0;title\a", "\u009b31m", "\r", "\n", "\t", "\x7f", "\u202e", "a", "check ", "\xff"}
	evil := func() (text string) {
		for range random.IntN(5) {
			text += pieces[random.IntN(len(pieces))]
		}
		return text
	}
	number := func() float64 { return []float64{-1e300, -1, 0, 0.05, 3, 1e300}[random.IntN(6)] }
	for range 1000 {
		step := func() []api.Step { return []api.Step{{Name: evil(), Start: number(), End: number()}} }
		boot := api.Boot{
			Cause: api.ReleaseCause(evil()), Waits: step(), Pulls: step(),
			Stages: map[string]float64{api.BeforeNodeinit: number(), "Holding": number(), evil(): number()},
		}
		nodes := Read([]*corev1.Node{object("n", api.Phases()[random.IntN(6)],
			summary(api.Summary{ConfigProblem: evil(), Waiting: slices.Repeat([]api.Wait{{Name: evil(), Reason: evil(), Fix: evil()}}, random.IntN(2))}),
			func(n *corev1.Node) {
				n.Annotations[api.BootAnnotation], n.Annotations[api.InfoAnnotation], n.Status.Conditions[0].Message = boot.JSON(), evil()+",config="+evil(), evil()
			})}, "", now)
		asJSON, _ := json.Marshal([]any{nodes, nodes[0].Status(), SumUp(nodes)})
		table := Table(nodes, true, now)
		all := table + ByCause(nodes, true, now) + SumUp(nodes).Text() + terminal.StatusAndTimeline(nodes[0].Status(), now) + string(asJSON)
		if strings.Count(table, "\n") != 2 || len(asJSON) == 0 || strings.Contains(all, `\u001b`) || strings.ContainsFunc(all, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }) {
			t.Fatalf("got %q", all)
		}
	}
}
