// Package api has the names that other programs see on Nodes, pods and nodeinit's own objects. Users rely on them, so none may change.
package api

// The keys of nodeinit's taints.
const (
	// StartupTaintPrefix makes cluster-autoscaler count a node as still starting, with no flag.
	StartupTaintPrefix = "startup-taint.cluster-autoscaler.kubernetes.io/"
	// DefaultTaintKey is the startup taint's, unless the config names another.
	DefaultTaintKey = StartupTaintPrefix + "nodeinit"
	// ControllerTaintPrefix is what node-readiness-controller demands of a key, and what Karpenter 1.13 and later take for a startup taint.
	ControllerTaintPrefix = "readiness.k8s.io/"
	// ControllerTaintKey is the startup taint's default with taint.liftedBy: controller.
	ControllerTaintKey = ControllerTaintPrefix + "nodeinit"
	// StatusTaintKey marks a released node that should take no new pods for now.
	StatusTaintKey = "status-taint.cluster-autoscaler.kubernetes.io/nodeinit"
)

// What nodeinit writes on its Node.
const (
	// ReadyCondition says whether nodeinit has released the node, and what it waits for if not.
	ReadyCondition = "NodeinitReady"
	// PhaseLabel is on every node that runs nodeinit, and holds its Phase.
	PhaseLabel = "nodeinit/phase"
	// ObservingLabel is on the nodes where nodeinit only observes, and so needs no pod for a token.
	ObservingLabel = "nodeinit/observing"
	// InfoAnnotation holds nodeinit's version and the hash of its config. It and the next two are written only along with the condition.
	InfoAnnotation = "nodeinit/info"
	// StatusAnnotation holds a Summary.
	StatusAnnotation = "nodeinit/status"
	// BootAnnotation holds a Boot.
	BootAnnotation = "nodeinit/boot"
	// CordonAnnotation is on a Node for as long as a cordon window has cordoned it.
	CordonAnnotation = "nodeinit/cordon"
	// FieldManager names nodeinit in an object's managedFields.
	FieldManager = "nodeinit"
)

// What an operator writes on a Node.
const (
	// OverrideAnnotation is OverrideRelease or OverrideHold. On nodeinit's DaemonSet, OverrideRelease is for every held node.
	OverrideAnnotation = "nodeinit/override"
	OverrideRelease    = "release"
	OverrideHold       = "hold"
	// OverrideUntilAnnotation names the end of the DaemonSet's override.
	OverrideUntilAnnotation = OverrideAnnotation + "-until"
	// ReloadAnnotation is set by nodeinit reload. Each new value asks the node to read its ConfigMap now.
	ReloadAnnotation = "nodeinit/reload"
)

// PromptAnnotation, on a pod, holds the ID of the boot in which nodeinit has prompted kubelet to probe it. A changed
// annotation makes kubelet sync a pod, and at each sync kubelet runs the readiness probes that have not passed.
const PromptAnnotation = "nodeinit/prompted"
