package sim

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/state"
	"github.com/nodeinit/nodeinit/test/lab/history"
	"github.com/nodeinit/nodeinit/test/sim/apiserver"
)

// node is a machine. All but its options is guarded by the scenario's lock, or used only by the test.
type node struct {
	s     *scenario
	name  string
	dir   string
	poked chan struct{}
	// want is what the promises are checked against.
	want history.Expectations
	// The machine answers for the cluster's writes from judgedFrom, and up to judgedTo if that is set. A Node can outlive its machine.
	judgedFrom, judgedTo int
	// repeats counts the test's own writes that can make nodeinit repeat a request.
	repeats int

	// These are on the disk.
	config state.Loaded
	store  state.Store
	labels map[string]string
	taints []corev1.Taint
	joined bool

	// These are the faults of the machine. failing has services' IDs, and aCheck.
	failing                                map[string]bool
	noNetworkPlugin, kubeletHangs, offline bool

	// These last for one boot.
	booted     time.Time
	containers map[types.UID]container
	kubelet    *kubeletProcess
	record     observed.HookRecord
	agent      *process

	link link
	seen outputs
	// kubeletStarts counts restarts too.
	kubeletStarts int
}

type nodeOption func(*node)

// withConfig gives the node a config: apiVersion and kind, then body.
func withConfig(body string) nodeOption { return func(n *node) { n.writeConfig(body) } }

// aCheck names the fault that makes every check of the host fail.
const aCheck = "a check"

// withCheck gives the node a check that passes until breakCheck.
func withCheck(whenFailing, moreConfig string) nodeOption {
	return withConfig("checks: [{name: ok, file: {path: /ok}, interval: 1s, whenFailing: " + whenFailing + "}]\n" + moreConfig)
}

// withTaint is one of kubelet's own.
func withTaint(key string, effect corev1.TaintEffect) nodeOption {
	return func(n *node) {
		n.taints = append(n.taints, corev1.Taint{Key: key, Effect: effect})
		n.want.VendorTaints = append(n.want.VendorTaints, key+":"+string(effect))
	}
}

// replacing gives the machine the name, and so the Node, of one that has retired.
func replacing(old *node) nodeOption {
	return func(n *node) {
		n.name, n.judgedFrom = old.name, old.judgedTo
		n.waive("the Node exists already", history.NoGap)
	}
}

func withoutNetworkPlugin(n *node) { n.noNetworkPlugin = true }

// waive leaves promises unchecked. The reason says why the scenario is right to break them.
func waive(reason string, promises ...history.Promise) nodeOption {
	return func(n *node) { n.waive(reason, promises...) }
}

func (n *node) waive(reason string, promises ...history.Promise) {
	for _, promise := range promises {
		n.want.Waived[promise] = reason
	}
}

// boot makes a node and powers it on.
func (s *scenario) boot(options ...nodeOption) *node {
	s.t.Helper()
	n := s.machine(options...)
	n.powerOn()
	return n
}

// machine makes a node and leaves it off, for a test that has more to arrange first.
func (s *scenario) machine(options ...nodeOption) *node {
	s.t.Helper()
	name, dir := fmt.Sprint("node-", len(s.nodes)+1), s.t.TempDir()
	n := &node{
		s: s, name: name, dir: dir, poked: make(chan struct{}, 1), failing: map[string]bool{},
		config: state.Loaded{Config: config.Default()},
		store:  state.Store{RunDir: filepath.Join(dir, "run"), LibDir: filepath.Join(dir, "lib"), MachineID: "machine-of-" + name},
		labels: map[string]string{corev1.LabelOSStable: "linux", corev1.LabelHostname: name},
		want:   history.Expectations{MaxPods: configuredMaxPods, Services: map[string]time.Time{}, Waived: map[history.Promise]string{}},
	}
	for _, option := range options {
		option(n)
	}
	for _, svc := range s.services {
		n.expect(svc)
	}
	s.nodes = append(s.nodes, n)
	go s.reconcileOnChange(s.ctx, n.poked, n.runKubelet)
	return n
}

func (n *node) expect(svc *service) {
	n.failing[svc.id()] = svc.unready
	if svc.awaited {
		n.want.Services[svc.id()] = time.Now()
		if svc.unready {
			n.noteFault(svc.id(), 0)
		}
	}
}

// writeConfig takes effect when nodeinit next starts.
func (n *node) writeConfig(body string) {
	n.s.t.Helper()
	text := []byte(configText(body))
	cfg, err := config.Parse("config.yaml", text)
	n.s.must(err)
	n.s.locked(func() { n.config = state.Loaded{Config: cfg, Text: text} })
	n.want.TaintKey = cfg.Taint.Key
	n.want.ChecksTaint = n.want.ChecksTaint || contains(body, "whenFailing: taint") == nil || contains(body, "whenFailing: drain") == nil
}

func configText(body string) string { return "apiVersion: nodeinit/v1\nkind: Config\n" + body + "\n" }

// powerOn starts nodeinit, which starts kubelet.
func (n *node) powerOn() {
	n.s.t.Helper()
	n.s.must(os.RemoveAll(n.store.RunDir))
	n.s.locked(func() {
		n.store.BootID = fmt.Sprintf("%04d%04d-0000-4000-8000-000000000000", len(n.s.nodes), len(n.want.Boots))
		n.want.Boots = append(n.want.Boots, history.Boot{At: time.Now(), ID: n.store.BootID})
		// The kernel starts some seconds before nodeinit does.
		n.booted, n.containers, n.record = time.Now().Add(-5*time.Second), map[types.UID]container{}, observed.HookRecord{}
	})
	n.start()
}

func (n *node) powerOff() {
	n.kill()
	n.s.locked(func() { n.kubelet = nil })
	n.want.PowerCuts = append(n.want.PowerCuts, time.Now())
}

// reboot returns once the Node shows the new boot, so that a later wait cannot pass on what kubelet reported before.
func (n *node) reboot() {
	n.s.t.Helper()
	n.powerOff()
	n.s.pass(10 * time.Second)
	n.powerOn()
	n.wantNode("to report its new boot", func(object *corev1.Node) error {
		return unless(object.Status.NodeInfo.BootID == n.store.BootID, "its boot ID is %s", object.Status.NodeInfo.BootID)
	})
}

// retire turns the machine off for good, and leaves what becomes of its Node to the next one's judge.
func (n *node) retire() {
	n.powerOff()
	writes, _ := n.s.api.Writes()
	n.judgedTo = len(writes)
}

// breakCheck makes the node's checks of the host fail.
func (n *node) breakCheck() {
	n.s.locked(func() { n.failing[aCheck] = true })
	n.noteFault(aCheck, noticing)
}

func (n *node) fixCheck() {
	n.s.locked(func() { n.failing[aCheck] = false })
	n.noteFix(aCheck)
}

func (n *node) noteFault(name string, noticeable time.Duration) {
	n.want.Faults = append(n.want.Faults, history.Fault{Name: name, From: time.Now(), Noticeable: time.Now().Add(noticeable)})
}

func (n *node) noteFix(name string) {
	for i, f := range n.want.Faults {
		if f.Name == name && f.To.IsZero() {
			n.want.Faults[i].To = time.Now()
		}
	}
}

// update changes the Node as kubectl does, and gives nodeinit a moment to see that. The control plane takes longer.
func (n *node) update(change func(*corev1.Node)) {
	n.s.t.Helper()
	apiserver.Update(n.s.api, n.wantNode("to register", func(*corev1.Node) error { return nil }), "kubectl", change)
	n.s.pass(time.Millisecond)
}

func (n *node) cordon(cordoned bool) {
	n.update(func(object *corev1.Node) { object.Spec.Unschedulable = cordoned })
}

func (n *node) addTaint(key string, effect corev1.TaintEffect) {
	n.update(func(object *corev1.Node) {
		object.Spec.Taints = append(object.Spec.Taints, corev1.Taint{Key: key, Effect: effect})
	})
}

func (n *node) removeTaint(key string) {
	n.update(func(object *corev1.Node) {
		object.Spec.Taints = slices.DeleteFunc(object.Spec.Taints, func(t corev1.Taint) bool { return t.Key == key })
	})
}

func (n *node) setOverride(value string) {
	n.update(func(object *corev1.Node) {
		metav1.SetMetaDataAnnotation(&object.ObjectMeta, "nodeinit/override", value)
	})
}
