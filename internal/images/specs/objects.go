package specs

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubejson "sigs.k8s.io/json"
)

// kruiseGroup is OpenKruise's API group. Its DaemonSet has the same pod template as Kubernetes' DaemonSet.
const kruiseGroup = "apps.kruise.io"

var wantedKinds = []string{"DaemonSet", "Pod", "List", "DaemonSetList", "PodList", "RuntimeClass"}

// value reads an object, or a list of objects. implied is the kind to assume for an item that has no kind.
func (r *reader) value(at string, value json.RawMessage, implied string) {
	var items []json.RawMessage
	switch {
	case r.stopped, string(value) == "null":
	case value[0] == '{':
		r.object(at, value, implied)
	case json.Unmarshal(value, &items) != nil:
		r.others++
	}
	for _, item := range items {
		r.value(at, item, implied)
	}
}

func (r *reader) object(at string, value json.RawMessage, implied string) {
	var head struct {
		APIVersion string          `json:"apiVersion"`
		Kind       string          `json:"kind"`
		Metadata   *struct{}       `json:"metadata"`
		Items      json.RawMessage `json:"items"`
	}
	err := kubejson.UnmarshalCaseSensitivePreserveInts(value, &head)
	kind := cmp.Or(head.Kind, implied)
	if kind == "" && head.Metadata == nil && head.Items == nil {
		// The document is not a Kubernetes object. It may be a chart's values, a patch, or a message that Helm printed.
		r.others++
		return
	}
	r.objects++
	group, _, _ := strings.Cut(head.APIVersion, "/")
	switch {
	case kind == "" && err == nil:
		r.fail(at, `the object has no kind; add one, such as "kind: DaemonSet"`)
	case strings.Contains(kind, "{{"):
		r.fail(at, renderFix)
	case r.workloads && (group == appsv1.GroupName || group == batchv1.GroupName) && r.workload(at, value, kind):
	case kind != "" && !slices.ContainsFunc(wantedKinds, func(want string) bool { return strings.EqualFold(kind, want) }), r.static && kind != "Pod":
	case err != nil:
		r.failDecoding(at, "the object", err)
	case kind == "RuntimeClass" && group == nodev1.GroupName:
		if class := new(nodev1.RuntimeClass); r.decode(at, value, class, &class.ObjectMeta, nil) {
			r.classes = append(r.classes, class)
		}
	case strings.Contains(group, ".") && group != kruiseGroup:
		r.warn(at, "skipped a %s of %.100q, which is not Kubernetes' own", kind, head.APIVersion)
	case kind == "DaemonSet":
		if ds := new(appsv1.DaemonSet); r.decode(at, value, ds, &ds.ObjectMeta, &ds.Spec.Template.Spec) {
			r.set.DaemonSets = put(r.set.DaemonSets, r.daemonSets, ds)
		}
	case kind == "Pod":
		// Most charts hold a Pod that only helm test runs.
		if pod := new(corev1.Pod); r.decode(at, value, pod, &pod.ObjectMeta, &pod.Spec) && (r.static || !strings.HasPrefix(pod.Annotations["helm.sh/hook"], "test")) {
			r.set.Pods = put(r.set.Pods, r.pods, pod)
		}
	case !strings.HasSuffix(kind, "List") || !slices.Contains(wantedKinds, kind):
		r.fail(at, "there is no kind %q; mind the capitals, as in DaemonSet", kind)
	case head.Items != nil && head.Items[0] != '[' && string(head.Items) != "null":
		r.fail(at, "items is not a list; start each item with a dash")
	case head.Items != nil:
		r.value(at, head.Items, strings.TrimSuffix(kind, "List"))
	}
}

// workload reads a Deployment, StatefulSet, Job or CronJob. It returns false for any other kind.
func (r *reader) workload(at string, value json.RawMessage, kind string) bool {
	add := func(object any, meta *metav1.ObjectMeta, spec *corev1.PodSpec) {
		// A Helm hook is skipped, because it runs only once, when the chart is installed.
		if r.decode(at, value, object, meta, spec) && meta.Annotations["helm.sh/hook"] == "" {
			r.set.Workloads = append(r.set.Workloads, spec)
		}
	}
	switch kind {
	case "Deployment":
		d := new(appsv1.Deployment)
		add(d, &d.ObjectMeta, &d.Spec.Template.Spec)
	case "StatefulSet":
		s := new(appsv1.StatefulSet)
		add(s, &s.ObjectMeta, &s.Spec.Template.Spec)
	case "Job":
		j := new(batchv1.Job)
		add(j, &j.ObjectMeta, &j.Spec.Template.Spec)
	case "CronJob":
		c := new(batchv1.CronJob)
		add(c, &c.ObjectMeta, &c.Spec.JobTemplate.Spec.Template.Spec)
	default:
		return false
	}
	return true
}

// put adds an object, or replaces its earlier copy.
func put[T metav1.Object](all []T, index map[string]int, object T) []T {
	key := object.GetNamespace() + "/" + cmp.Or(object.GetName(), object.GetGenerateName())
	if i, ok := index[key]; ok {
		all[i] = object
		return all
	}
	index[key] = len(all)
	return append(all, object)
}

// decode fills object, and reports whether it is usable. meta and spec point into object; spec is nil if the kind has no pod
// spec.
func (r *reader) decode(at string, value json.RawMessage, object any, meta *metav1.ObjectMeta, spec *corev1.PodSpec) bool {
	unknown, err := kubejson.UnmarshalStrict(value, object, kubejson.DisallowUnknownFields)
	delete(meta.Annotations, corev1.LastAppliedConfigAnnotation)
	meta.Namespace, meta.ManagedFields = cmp.Or(meta.Namespace, r.namespace), nil
	name := fmt.Sprintf("%.200q", meta.Namespace+"/"+meta.Name)
	switch {
	case err != nil:
		r.failDecoding(at, name, err)
	case meta.Name == "" && meta.GenerateName == "":
		r.fail(at, "the object has no name; set metadata.name")
	case strings.Contains(name, "{{"):
		r.fail(at, renderFix)
	case spec != nil && len(spec.Containers) == 0:
		r.fail(at, "%s has no containers; give the whole object, and build a Kustomize patch first", name)
	default:
		// The field may be newer than this build, but a misspelled nodeSelector changes where a pod is scheduled.
		for _, field := range unknown {
			r.warn(at, "ignored the %.200s of %s; check its spelling and indentation", field.Error(), name)
		}
		return true
	}
	return false
}

func (r *reader) failDecoding(at, name string, err error) {
	mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err)
	if !ok {
		r.fail(at, "a value of %s is not valid (%.200s); correct it, or fill in its placeholder", name, err.Error())
		return
	}
	fix := "a whole number, with no quotes or placeholder"
	switch mismatch.Type.Kind() {
	case reflect.String:
		fix = "text; put it in quotes"
	case reflect.Bool:
		fix = "true or false, with no quotes or placeholder"
	case reflect.Slice:
		fix = "a list; start each item with a dash"
	case reflect.Map, reflect.Struct:
		fix = "keys with values; check the indentation"
	}
	r.fail(at, "in %s, %s must be %s", name, mismatch.Field, fix)
}
