package e2e

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"github.com/nodeinit/nodeinit/test/lab"
	"github.com/nodeinit/nodeinit/test/lab/history"
	"github.com/nodeinit/nodeinit/test/lab/registry"
)

// node is a machine in the scenario's pool, with the recorder that holds it to the promises.
type node struct {
	*lab.Node
	s        *scenario
	recorder *lab.Recorder
	want     history.Expectations
	created  time.Time
	judged   bool
	fronted  *requestLog
	// repeats counts what the test itself has done that may repeat a request: a call of doctor, or a write that can cause a conflict.
	repeats int
}

// nodeSpec is what the machine is made of, and what the recorder is told about it.
type nodeSpec struct {
	lab.NodeOptions
	want history.Expectations
	// fronted has the requests that go through an API front, which the audit log leaves out.
	fronted *requestLog
}

type nodeOption func(*nodeSpec)

// withConfig writes nodeinit's configuration: apiVersion and kind, then body.
func withConfig(body string) nodeOption {
	return func(spec *nodeSpec) {
		withFile(lab.ConfigPath, configText(body))(spec)
		spec.want.OwnProbes = strings.Contains(body, "readiness: probe")
		spec.want.ChecksTaint = strings.Contains(body, "whenFailing: taint") || strings.Contains(body, "whenFailing: drain")
	}
}

func configText(body string) string { return "apiVersion: nodeinit/v1\nkind: Config\n" + body + "\n" }

// withFile adds a file to the disk. One that starts with #! is executable.
func withFile(path, content string) nodeOption {
	return func(spec *nodeSpec) { spec.Files[path] = file(content) }
}

func file(content string) lab.File {
	if strings.HasPrefix(content, "#!") {
		return lab.File{Content: content, Mode: 0o755}
	}
	return lab.File{Content: content}
}

func withUserData(userData string) nodeOption {
	return func(spec *nodeSpec) { spec.UserData = userData }
}

func withLabel(key, value string) nodeOption {
	return func(spec *nodeSpec) { spec.Labels[key] = value }
}

// withKubeletConfig sets a top-level key of kubelet's configuration file.
func withKubeletConfig(key string, value any) nodeOption {
	return func(spec *nodeSpec) { spec.KubeletConfig[key] = value }
}

// withKubeletFlags sets KUBELET_EXTRA_ARGS, which ends the vendor's command line.
func withKubeletFlags(flags string) nodeOption {
	return withFile(lab.KubeletEnvPath, "KUBELET_EXTRA_ARGS="+flags+"\n")
}

func withIgzip(spec *nodeSpec) { spec.Igzip = true }

func withLink(megabits int) nodeOption {
	return func(spec *nodeSpec) { spec.LinkRate = megabits * 1e6 }
}

func withName(name string) nodeOption { return func(spec *nodeSpec) { spec.Name = name } }

// expectMaxPods tells the harness the vendor's maxPods, for a test that has changed it.
func expectMaxPods(pods int) nodeOption { return func(spec *nodeSpec) { spec.want.MaxPods = pods } }

// expectTaintKey tells the harness the startup key, for a test that has changed it.
func expectTaintKey(key string) nodeOption { return func(spec *nodeSpec) { spec.want.TaintKey = key } }

// expectVendorTaints names, as key:effect, other taints that the Node must be created with.
func expectVendorTaints(taints ...string) nodeOption {
	return func(spec *nodeSpec) { spec.want.VendorTaints = taints }
}

// waive leaves promises unchecked. The reason says why the scenario is right to break them.
func waive(reason string, promises ...history.Promise) nodeOption {
	return func(spec *nodeSpec) {
		for _, promise := range promises {
			spec.want.Waived[promise] = reason
		}
	}
}

// boot makes a node and powers it on. It returns before the user data has run.
func (s *scenario) boot(options ...nodeOption) *node {
	s.t.Helper()
	n := s.machine(options...)
	n.powerOn()
	return n
}

// machine makes a node and leaves it off, for a test that has more to arrange first.
func (s *scenario) machine(options ...nodeOption) *node {
	s.t.Helper()
	spec := nodeSpec{
		NodeOptions: lab.NodeOptions{
			Name: fmt.Sprintf("%s-n%d", s.name, len(s.nodes)+1), Labels: s.pool(),
			Files: map[string]lab.File{}, KubeletConfig: map[string]any{},
		},
		fronted: new(requestLog),
		want:    history.Expectations{MaxPods: lab.VendorMaxPods, Waived: map[history.Promise]string{}},
	}
	if s.plain {
		spec.WithoutBinary, spec.UserData = true, lab.PlainUserData
	}
	for _, option := range options {
		option(&spec)
	}
	machine, err := s.cluster.NewNode(spec.NodeOptions)
	must(s.t, err)
	s.t.Cleanup(func() { must(s.t, machine.Remove()) })
	n := &node{Node: machine, s: s, want: spec.want, fronted: spec.fronted, created: time.Now()}
	n.recorder, err = s.cluster.Record(s.ctx, n.Name, spec.want)
	must(s.t, err)
	s.t.Cleanup(n.judge)
	for _, svc := range s.daemonSets {
		n.expect(svc)
	}
	s.nodes = append(s.nodes, n)
	return n
}

func (n *node) expect(svc *service) {
	if svc.awaited {
		n.recorder.Expect(svc.ID())
		if svc.Unready {
			n.recorder.NoteFault(svc.ID(), 0)
		}
	}
}

// judge fails the test for each broken promise and for a loop of requests, and shows what happened on the node if the test has failed.
func (n *node) judge() {
	if n.judged {
		return
	}
	n.judged = true
	t := n.s.t
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	defer n.recorder.Stop()
	if err := n.recorder.Sync(ctx); err != nil {
		t.Logf("the history of %s may lack its end: %v", n.Name, err) // A test may leave the API server stopped.
	}
	for until := time.Now().Add(history.StatusLag); len(n.recorder.Violations()) > 0 && time.Now().Before(until); {
		time.Sleep(pollEvery)
	}
	for _, violation := range n.recorder.Violations() {
		t.Errorf("%s: %s", n.Name, violation)
	}
	if err := n.withinBudget(); err != nil {
		t.Errorf("%s: %v", n.Name, err)
	}
	if !t.Failed() {
		return
	}
	var timeline strings.Builder
	for _, line := range n.recorder.History().Timeline() {
		fmt.Fprintf(&timeline, "%6d %s\n", line.Version, line.Format(n.created))
	}
	t.Logf("timeline of %s, from %s, by resource version:\n%s", n.Name, n.created.UTC().Format("15:04:05.000"), &timeline)
	limits := map[string]int{"cloud-init-main": 10, "kubelet": 30, "nodeinit": 150}
	for _, unit := range slices.Sorted(maps.Keys(limits)) {
		journal, err := n.Journal(ctx, unit)
		if err != nil {
			t.Log(err)
			return
		}
		lines := strings.Split(journal, "\n")
		t.Logf("end of the journal of %s on %s:\n%s", unit, n.Name, strings.Join(lines[max(0, len(lines)-limits[unit]):], "\n"))
	}
}

// PowerOff and Remove are the machine's, and tell the recorder.
func (n *node) PowerOff() error {
	defer n.recorder.NotePowerCut()
	return n.Node.PowerOff()
}

func (n *node) Remove() error { return errors.Join(n.PowerOff(), n.Node.Remove()) }

func (n *node) powerOn() {
	n.s.t.Helper()
	at := time.Now()
	must(n.s.t, n.PowerOn(n.s.ctx))
	n.recorder.NoteBoot(history.Boot{At: at, ID: n.bootID()})
}

func (n *node) bootID() string {
	n.s.t.Helper()
	id, err := os.ReadFile(n.Path("/run/lab/boot_id"))
	must(n.s.t, err)
	return strings.TrimSpace(string(id))
}

// aCheck names the fault of whichever check a test makes fail.
const aCheck = "a check"

// failingCheck tells the recorder that a check fails from the start, until fixCheck.
func failingCheck(spec *nodeSpec) {
	spec.want.Faults = append(spec.want.Faults, history.Fault{Name: aCheck})
}

// breakCheck runs a command that makes a check fail, and tells the recorder.
func (n *node) breakCheck(argv ...string) {
	n.s.t.Helper()
	n.recorder.NoteFault(aCheck, noticing)
	n.run(argv...)
}

// fixCheck runs the command that makes the last failing check pass.
func (n *node) fixCheck(argv ...string) {
	n.s.t.Helper()
	n.recorder.NoteFix(aCheck)
	n.run(argv...)
}

// reboot cuts the power and restores it. It returns once the Node shows the new boot id, so a later wait cannot pass on
// what kubelet reported before.
func (n *node) reboot() {
	n.s.t.Helper()
	must(n.s.t, n.PowerOff())
	n.powerOn()
	bootID := n.bootID()
	n.wantNode("to report its new boot", func(object *corev1.Node) error {
		return unless(object.Status.NodeInfo.BootID == bootID, "its boot id is %s", object.Status.NodeInfo.BootID)
	})
}

// exec runs a command, which may fail.
func (n *node) exec(argv ...string) lab.Result {
	n.s.t.Helper()
	result, err := n.Exec(n.s.ctx, argv...)
	must(n.s.t, err)
	return result
}

// run runs a command that must succeed, and returns its standard output.
func (n *node) run(argv ...string) string {
	n.s.t.Helper()
	out, err := n.Output(n.s.ctx, argv...)
	must(n.s.t, err)
	return out
}

// start starts a command, which is killed when the test ends.
func (n *node) start(argv ...string) *lab.Command {
	n.s.t.Helper()
	command, err := n.Start(n.s.ctx, "", argv...)
	must(n.s.t, err)
	return command
}

// nodeinit runs the product, which may fail.
func (n *node) nodeinit(args ...string) lab.Result {
	n.s.t.Helper()
	return n.exec(append([]string{lab.BinaryPath}, args...)...)
}

// writeFile is withFile for a node that exists.
func (n *node) writeFile(path, content string) {
	n.s.t.Helper()
	must(n.s.t, n.WriteFile(n.s.ctx, path, file(content)))
}

// writeConfig is withConfig for a node that exists.
func (n *node) writeConfig(body string) {
	n.s.t.Helper()
	n.writeFile(lab.ConfigPath, configText(body))
}

func (n *node) readFile(path string) string {
	n.s.t.Helper()
	content, err := n.ReadFile(n.s.ctx, path)
	must(n.s.t, err)
	return content
}

// pulls returns this node's requests to the registry for an image, or for all if image is "".
func (n *node) pulls(image string) []registry.Request {
	return slices.DeleteFunc(n.s.cluster.Registry.Requests(), func(r registry.Request) bool {
		other := image != "" && !strings.HasPrefix(image, lab.RegistryHost+"/"+r.Repository+":")
		return other || r.Client != n.IP || r.Start.Before(n.created)
	})
}

// requests returns what this node has asked of the API server, under user agents with this prefix.
func (n *node) requests(userAgent string) []lab.AuditEvent {
	n.s.t.Helper()
	events, err := n.s.cluster.Audit(lab.AuditFilter{UserAgent: userAgent, Node: n.Node})
	must(n.s.t, err)
	return events
}

// object returns the Node, once it exists.
func (n *node) object() *corev1.Node {
	n.s.t.Helper()
	return n.wantNode("to register", func(*corev1.Node) error { return nil })
}

// update changes the Node as an administrator.
func (n *node) update(change func(*corev1.Node)) {
	n.s.t.Helper()
	n.object()
	must(n.s.t, n.tryWrite(n.s.cluster.Client.CoreV1().Nodes().Update, change))
}

func (n *node) updateStatus(change func(*corev1.NodeStatus)) {
	n.s.t.Helper()
	n.object()
	must(n.s.t, n.tryWrite(n.s.cluster.Client.CoreV1().Nodes().UpdateStatus, func(object *corev1.Node) { change(&object.Status) }))
}

// A nodeWriter is Update or UpdateStatus.
type nodeWriter func(context.Context, *corev1.Node, metav1.UpdateOptions) (*corev1.Node, error)

func (n *node) tryWrite(send nodeWriter, change func(*corev1.Node)) error {
	backoff := retry.DefaultRetry
	backoff.Steps = 200
	return retry.RetryOnConflict(backoff, func() error {
		object, err := n.s.cluster.Client.CoreV1().Nodes().Get(n.s.ctx, n.Name, metav1.GetOptions{})
		if err == nil {
			change(object)
			_, err = send(n.s.ctx, object, metav1.UpdateOptions{})
		}
		return err
	})
}

// wantNode waits until check accepts the Node, and returns that version.
func (n *node) wantNode(what string, check func(*corev1.Node) error) (object *corev1.Node) {
	n.s.t.Helper()
	n.s.eventually(n.Name+" "+what, func() (err error) {
		if object, err = n.s.cluster.Client.CoreV1().Nodes().Get(n.s.ctx, n.Name, metav1.GetOptions{}); err != nil {
			return err
		}
		return check(object)
	})
	return object
}

// wantReady waits until kubelet reports the Node Ready.
func (n *node) wantReady() *corev1.Node {
	n.s.t.Helper()
	return n.wantNode("to be Ready", func(object *corev1.Node) error { return hasCondition(object, corev1.NodeReady, corev1.ConditionTrue) })
}

// wantHeld waits until the Node has the startup taint, and NodeinitReady is False with each text in its message.
func (n *node) wantHeld(texts ...string) *corev1.Node {
	n.s.t.Helper()
	return n.wantNode("to be held", func(object *corev1.Node) error {
		return errors.Join(
			unless(hasTaint(object, n.want.Key()), "it has no startup taint"),
			hasCondition(object, history.Condition, corev1.ConditionFalse, texts...),
		)
	})
}

// wantOpen waits until the Node has full capacity and neither of nodeinit's taints, whoever saw to that.
func (n *node) wantOpen() *corev1.Node {
	n.s.t.Helper()
	return n.wantNode("to be open", n.isOpen)
}

// wantReleased is wantOpen, and NodeinitReady is True with each text in its message.
// The release must have gone without nothing, unless one of the texts expects that.
func (n *node) wantReleased(texts ...string) *corev1.Node {
	n.s.t.Helper()
	released := n.wantNode("to be released", func(object *corev1.Node) error {
		return errors.Join(n.isOpen(object), hasCondition(object, history.Condition, corev1.ConditionTrue, texts...))
	})
	for _, shortfall := range []string{"Gave up on", "without waiting for", "Skipped"} {
		if hasCondition(released, history.Condition, corev1.ConditionTrue, shortfall) == nil && contains(strings.Join(texts, " "), shortfall) != nil {
			n.s.t.Fatalf("the release of %s says %q", n.Name, shortfall)
		}
	}
	return released
}

// wantStillHeld requires that the Node keeps the startup taint for a while.
func (n *node) wantStillHeld(period time.Duration) {
	n.s.t.Helper()
	n.s.consistently("the node to be held", period, func() error { return unless(hasTaint(n.object(), n.want.Key()), "it is not") })
}

// wantWarning is wantEvent, for one of the type Warning.
func (n *node) wantWarning(reason string, texts ...string) {
	n.s.t.Helper()
	event := n.wantEvent(reason, texts...)
	must(n.s.t, unless(event.Type == corev1.EventTypeWarning, "the event is %+v", event))
}

// settledTaints waits for the release, and for Kubernetes to remove its own taints, which it may do later. It returns the rest.
func (n *node) settledTaints() []corev1.Taint {
	n.s.t.Helper()
	n.wantReleased()
	return n.wantNode("to lose the taints of Kubernetes", func(object *corev1.Node) error {
		return unless(!hasTaint(object, corev1.TaintNodeNotReady), "its taints are %v", object.Spec.Taints)
	}).Spec.Taints
}

func (n *node) isOpen(object *corev1.Node) error {
	return errors.Join(
		unless(!hasTaint(object, n.want.Key()) && !hasTaint(object, history.StatusKey), "its taints are %v", object.Spec.Taints),
		unless(object.Annotations[history.CordonAnnotation] == "", "it has nodeinit's cordon"),
		unless(capacity(object) == n.want.MaxPods, "it has room for %d pods, not %d", capacity(object), n.want.MaxPods),
	)
}

// wantEvent waits for an event about the Node with this reason and each text in its message.
func (n *node) wantEvent(reason string, texts ...string) (event history.Event) {
	n.s.t.Helper()
	n.s.eventually(fmt.Sprintf("an event %s with %q", reason, texts), func() error {
		var found bool
		event, found = n.findEvent(reason, texts...)
		return unless(found, "the timeline has none")
	})
	return event
}

// wantNoEvent requires that the Node has had no event with this reason, and gets none in period.
func (n *node) wantNoEvent(reason string, period time.Duration) {
	n.s.t.Helper()
	n.s.consistently("no event "+reason, period, func() error {
		_, found := n.findEvent(reason)
		return unless(!found, "there is one")
	})
}

func (n *node) findEvent(reason string, texts ...string) (history.Event, bool) {
	for _, event := range n.recorder.History().Events() {
		if event.Reason == reason && contains(event.Message, texts...) == nil {
			return event, true
		}
	}
	return history.Event{}, false
}

// wantJournal waits until a unit's log has each text.
func (n *node) wantJournal(unit string, texts ...string) {
	n.s.t.Helper()
	n.s.eventually("the journal of "+unit, func() error {
		journal, err := n.Journal(n.s.ctx, unit)
		return errors.Join(err, contains(journal, texts...))
	})
}

func hasTaint(object *corev1.Node, key string) bool {
	return slices.ContainsFunc(object.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == key })
}

func capacity(object *corev1.Node) int { return int(object.Status.Capacity.Pods().Value()) }

func hasCondition(object *corev1.Node, kind corev1.NodeConditionType, status corev1.ConditionStatus, texts ...string) error {
	for _, c := range object.Status.Conditions {
		if c.Type == kind {
			return errors.Join(unless(c.Status == status, "%s is %s: %s", kind, c.Status, c.Message), contains(c.Message, texts...))
		}
	}
	return fmt.Errorf("it has no condition %s", kind)
}

// contains returns an error unless text has every part.
func contains(text string, parts ...string) error {
	for _, part := range parts {
		if !strings.Contains(text, part) {
			return fmt.Errorf("no %q in: %s", part, text)
		}
	}
	return nil
}

// unless turns a condition into what eventually wants.
func unless(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}
