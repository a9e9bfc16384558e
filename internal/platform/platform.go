// Package platform has everything that differs between the systems that launch and set up nodes.
//
// Each platform is one row of a table: the signs by which nodeinit recognizes it, and what nodeinit does differently there.
// The package does no I/O of its own, so package decision may use it. Callers pass in the machine's files.
package platform

import (
	"cmp"
	"io/fs"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/config"
)

// A Set holds the platforms that a node is known to run on. A node can be on several, such as Karpenter, EC2 and nodeadm.
type Set uint

// The platforms.
const (
	Karpenter Set = 1 << iota
	EC2
	VPCCNI
	Nodeadm
	Kops
	AKS
)

// platforms is the table. If several rows answer the same question, the first row's answer is used.
var platforms = []platform{karpenter, ec2, vpcCNI, nodeadm, kops, aks}

// A platform is a row of the table. It sets only the fields that apply.
type platform struct {
	id   Set
	name string

	// Any one of these signs is enough to recognize the platform.
	files     []file
	node      func(*corev1.Node) bool
	daemonSet string
	image     string

	// startsKubelet is set for a bootstrapper, which configures kubelet and starts it. nodeinit then never starts kubelet.
	startsKubelet bool
	// containerdFinal says whether the bootstrapper has finished with containerd's config and disk, so that nodeinit may start containerd early.
	containerdFinal func(root fs.FS) (final bool, whyNot string)
	// whyKeepMaxPods returns why maxPods must not be reduced, or "".
	whyKeepMaxPods func(config.Config) string
	// whyNoWindow is why the node must get no cordon window.
	whyNoWindow string
	// whyNoTaint returns why the node must not get a startup taint with this key, or "".
	whyNoTaint func(key string, kubeletTaints []corev1.Taint) string
	// registration is set if a controller of the platform rewrites the taints of a new Node.
	registration *Registration
}

// A file is a sign of a platform if it exists and, ignoring case, its content starts with prefix.
type file struct{ path, prefix string }

func (f file) isIn(root fs.FS) bool {
	if f.prefix == "" {
		_, err := fs.Lstat(root, f.path)
		return err == nil
	}
	text, _ := fs.ReadFile(root, f.path) // A file that cannot be read is no sign.
	return strings.HasPrefix(strings.ToLower(string(text)), f.prefix)
}

// A Registration describes a controller that sets up a new Node. The release waits for that controller, because its write
// would put back a taint that nodeinit had already removed.
type Registration struct {
	// Controller is the controller's name for users, and Fix says where to look if the controller does not act.
	Controller, Fix string
	// Taint is on the Node until the registration, and Label is "true" after it.
	Taint, Label string
}

// OfMachine recognizes platforms by the machine's files. It asks no metadata service.
func OfMachine(root fs.FS) Set {
	return where(func(p platform) bool { return slices.ContainsFunc(p.files, func(f file) bool { return f.isIn(root) }) })
}

// OfNode recognizes platforms by a Node's labels, taints and provider ID.
func OfNode(node *corev1.Node) Set {
	return where(func(p platform) bool { return p.node != nil && p.node(node) })
}

// OfDaemonSet recognizes platforms by the namespace/name and the images of a DaemonSet that targets the node.
func OfDaemonSet(key string, images []string) Set {
	return where(func(p platform) bool { return p.daemonSet != "" && p.daemonSet == key }) | OfImages(images)
}

// OfImages recognizes platforms by images that the node is to run.
func OfImages(images []string) Set {
	return where(func(p platform) bool {
		return p.image != "" && slices.ContainsFunc(images, func(image string) bool { return strings.Contains(image, p.image) })
	})
}

func where(matches func(platform) bool) (s Set) {
	for _, p := range platforms {
		if matches(p) {
			s |= p.id
		}
	}
	return s
}

// Has reports whether the node is known to run on the platform.
func (s Set) Has(platform Set) bool { return s&platform != 0 }

// first returns the first answer of the set's platforms that is not the zero value.
func first[T comparable](s Set, ask func(platform) T) (answer T) {
	for _, p := range platforms {
		if s.Has(p.id) {
			answer = cmp.Or(answer, ask(p))
		}
	}
	return answer
}

// Bootstrapper names the program that configures and starts kubelet, or returns "".
func (s Set) Bootstrapper() string {
	return first(s, func(p platform) string {
		if !p.startsKubelet {
			return ""
		}
		return p.name
	})
}

// ContainerdFinal reports whether the bootstrapper has finished changing containerd's config and disk, so that nodeinit may
// start containerd early. whyNot is set if that will stay unknown until the bootstrapper starts containerd itself.
func (s Set) ContainerdFinal(root fs.FS) (final bool, whyNot string) {
	for _, p := range platforms {
		if s.Has(p.id) && p.containerdFinal != nil {
			return p.containerdFinal(root)
		}
	}
	return false, ""
}

// WhyKeepMaxPods returns why the node must keep kubelet's configured maxPods, or "".
func (s Set) WhyKeepMaxPods(cfg config.Config) string {
	return first(s, func(p platform) string {
		if p.whyKeepMaxPods == nil {
			return ""
		}
		return p.whyKeepMaxPods(cfg)
	})
}

// WhyNoWindow returns why the node must get no cordon window, or "".
func (s Set) WhyNoWindow() string { return first(s, func(p platform) string { return p.whyNoWindow }) }

// WhyNoTaint returns why nodeinit may only observe the node, or "". key is the startup taint's key, and kubeletTaints are
// kubelet's own taints.
func (s Set) WhyNoTaint(key string, kubeletTaints []corev1.Taint) string {
	return first(s, func(p platform) string {
		if p.whyNoTaint == nil {
			return ""
		}
		return p.whyNoTaint(key, kubeletTaints)
	})
}

// Registration returns the registration that the release must wait for, or nil.
func (s Set) Registration() *Registration {
	return first(s, func(p platform) *Registration { return p.registration })
}
