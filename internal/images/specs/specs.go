// Package specs reads DaemonSets and Pods from manifest files.
package specs

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"

	"github.com/nodeinit/nodeinit/internal/decision/scheduling"
)

const (
	// maxSize bounds all the files of one Read together.
	maxSize = 32 << 20
	// maxProblems is the number of errors at which reading stops.
	maxProblems = 100
)

// Set is what some manifests hold, in the order of their first appearance.
type Set struct {
	DaemonSets []*appsv1.DaemonSet
	Pods       []*corev1.Pod
	// Workloads are read only by ReadWorkloads.
	Workloads []*corev1.PodSpec
	Warnings  []string
}

// Read reads files, directories, globs and, for "-", stdin. Directories are searched at any depth for .yaml, .yml and .json
// files that are not hidden. Other kinds of object are skipped, and a later copy of an object replaces an earlier one. With
// an error, Read still returns all that could be read, unless the files together exceed maxSize.
func Read(stdin io.Reader, paths ...string) (Set, error) {
	return ReadIn(corev1.NamespaceDefault, stdin, paths...)
}

// ReadIn is like Read, but puts objects that have no namespace in the given namespace.
func ReadIn(namespace string, stdin io.Reader, paths ...string) (Set, error) {
	return newReader(namespace).readPaths(stdin, paths)
}

// ReadWorkloads is Read, with the pod specs of Deployments, StatefulSets, Jobs and CronJobs too.
func ReadWorkloads(stdin io.Reader, paths ...string) (Set, error) {
	r := newReader(corev1.NamespaceDefault)
	r.workloads = true
	return r.readPaths(stdin, paths)
}

func (r *reader) readPaths(stdin io.Reader, paths []string) (Set, error) {
	for _, path := range paths {
		if path == "-" {
			r.found = append(r.found, source{path: "standard input", named: true, stdin: true})
		} else {
			r.pattern(path)
		}
	}
	return r.readFound(stdin)
}

// StaticPods reads kubelet's staticPodPath as kubelet does: a file, or the files in a directory that are not
// hidden, whatever their extension, with one Pod to a file. An empty or missing path has none. With an error
// it still returns all that could be read.
func StaticPods(path string) ([]*corev1.Pod, error) {
	info, err := os.Stat(path)
	if path == "" || errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	r := newReader(corev1.NamespaceDefault)
	r.static = true
	files := []string{path}
	if err == nil && info.IsDir() {
		files = r.list(path)
	}
	for _, file := range files {
		if info, err := os.Stat(file); err != nil || !info.IsDir() {
			r.path(file, false)
		}
	}
	set, err := r.readFound(nil)
	return set.Pods, err
}

// reader gathers a Set.
type reader struct {
	set     Set
	errs    []error
	stopped bool
	// namespace is given to objects that have no namespace.
	namespace string
	// static reads only the first object of each file, as kubelet does.
	static    bool
	workloads bool
	classes   []*nodev1.RuntimeClass
	// daemonSets and pods hold each object's index in the set.
	daemonSets, pods map[string]int
	// directories holds the real paths of the directories that have been walked.
	directories map[string]bool
	// found lists all files before any is read, so that input that is too large is refused at once. listed is the sum of
	// their sizes, and read is the number of bytes read so far.
	found        []source
	listed, read int64
	// objects counts Kubernetes objects of every kind, and others counts the documents that are not objects.
	objects, others int
}

func newReader(namespace string) *reader {
	return &reader{namespace: namespace, daemonSets: map[string]int{}, pods: map[string]int{}, directories: map[string]bool{}}
}

func (r *reader) readFound(stdin io.Reader) (Set, error) {
	for _, in := range r.found {
		if r.stopped {
			break
		} else if data, err := r.load(in, stdin); err != nil {
			r.fail(in.path, "%w", err)
		} else {
			r.content(in, data)
		}
	}
	scheduling.AddRuntimeClasses(r.set.DaemonSets, r.classes)
	return r.set, errors.Join(r.errs...)
}

// fail records an error. at is a file's name, with a line number if that is known.
func (r *reader) fail(at, format string, args ...any) {
	if r.stopped {
		return
	}
	r.errs = append(r.errs, fmt.Errorf("cannot read %s: %w", at, fmt.Errorf(format, args...)))
	if len(r.errs) == maxProblems {
		r.fail(at, "stopped after %d mistakes; check that these are Kubernetes manifests", maxProblems)
		r.stopped = true
	}
}

func (r *reader) warn(at, format string, args ...any) {
	if len(r.set.Warnings) < maxProblems {
		r.set.Warnings = append(r.set.Warnings, at+": "+fmt.Sprintf(format, args...))
	}
}
