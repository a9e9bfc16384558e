// Package specs reads DaemonSets and Pods from manifest files.
package specs

import (
	"errors"
	"fmt"
	"io"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"

	"github.com/nodeinit/nodeinit/internal/plan"
)

// The limits of one Read.
const (
	// maxFile bounds a file, and maxTotal all of them together.
	maxFile  = 32 << 20
	maxTotal = 64 << 20
	// maxEntries bounds the files and folders that are looked at.
	maxEntries = 10_000
	// maxObject bounds a DaemonSet or Pod. The API server takes no larger request.
	maxObject = 3 << 20
	// maxParsed bounds the YAML that is parsed in one piece, since its tree is many times its size.
	maxParsed = 4 << 20
	// maxItems bounds the documents and list items that are read, and the keys and list items of one
	// object or one piece of YAML. A large DaemonSet has a thousand.
	maxItems = 50_000
	// maxAllParsed bounds the keys and list items of all YAML that is parsed, and with them the time.
	maxAllParsed = 2_000_000
	// maxKept bounds the memory of all DaemonSets and Pods together, their text aside.
	maxKept = 64 << 20
	// maxAliased bounds what aliases add to all documents together.
	maxAliased = 4 << 20
	// maxProblems is the number of errors at which reading stops.
	maxProblems = 100
)

// Set is what some manifests hold, in the order of their first appearance.
type Set struct {
	DaemonSets []*appsv1.DaemonSet
	Pods       []*corev1.Pod
	Warnings   []string
}

// Read reads files, folders, globs and, for "-", stdin. Folders are searched at any depth for .yaml,
// .yml and .json files that are not hidden. Other kinds of object are skipped, and a later copy of an
// object replaces an earlier one. With an error it still returns all that could be read, which is
// nothing if the files are too many or come to too much.
func Read(stdin io.Reader, paths ...string) (Set, error) {
	return ReadIn(corev1.NamespaceDefault, stdin, paths...)
}

// ReadIn is Read, with the namespace of the objects that name none.
func ReadIn(namespace string, stdin io.Reader, paths ...string) (Set, error) {
	r := newReader()
	r.namespace = namespace
	for _, path := range paths {
		if path == "-" {
			r.found = append(r.found, input{stdin: true})
		} else {
			r.pattern(path)
		}
	}
	for _, in := range r.found {
		switch {
		case r.stopped:
		case in.stdin:
			r.stdin(stdin)
		default:
			if data, ok := r.file(in.path, in.named); ok {
				r.content(place{file: in.path}, data, in.named)
			}
		}
	}
	plan.AddRuntimeClasses(r.set.DaemonSets, r.classes)
	return r.set, errors.Join(r.errs...)
}

// reader gathers a Set, and keeps count against the limits.
type reader struct {
	set  Set
	errs []error
	// namespace is that of objects that name none.
	namespace string
	classes   []*nodev1.RuntimeClass
	// daemonSets and pods hold each object's index in the set.
	daemonSets, pods map[string]int
	// folders holds the real paths of those that are being walked.
	folders map[string]bool
	// found is listed in full before any of it is read, so that too much is refused at once. Its sizes come to listed.
	found  []input
	listed int64
	// static reads only the first object of each file, as kubelet does.
	static bool

	entries, bytes, values, parsed, kept, aliased int
	// objects counts those of every kind, and others the documents that are none.
	objects, others int
	stopped         bool
}

func newReader() *reader {
	return &reader{namespace: corev1.NamespaceDefault, daemonSets: map[string]int{}, pods: map[string]int{}, folders: map[string]bool{}}
}

// place is a line of a file, or with line 0 the whole file.
type place struct {
	file string
	line int
}

func (p place) String() string {
	if p.line == 0 {
		return p.file
	}
	return fmt.Sprintf("%s:%d", p.file, p.line)
}

func (p place) down(lines int) place { return place{p.file, p.line + lines} }

func (r *reader) fail(at place, format string, args ...any) {
	if r.stopped {
		return
	}
	r.errs = append(r.errs, fmt.Errorf("cannot read %s: %w", at, fmt.Errorf(format, args...)))
	if len(r.errs) == maxProblems {
		r.stop(at, "stopped after %d mistakes; check that these are Kubernetes manifests", maxProblems)
	}
}

// stop reports a limit that ends the whole reading.
func (r *reader) stop(at place, format string, args ...any) {
	r.fail(at, format, args...)
	r.stopped = true
}

func (r *reader) warn(at place, format string, args ...any) {
	if len(r.set.Warnings) < maxProblems {
		r.set.Warnings = append(r.set.Warnings, at.String()+": "+fmt.Sprintf(format, args...))
	}
}
