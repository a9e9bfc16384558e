package specs

import (
	"cmp"
	"encoding/json"
	"errors"
	"reflect"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubejson "sigs.k8s.io/json"
)

// maxNesting bounds Lists within Lists, each of which is scanned again.
const maxNesting = 8

// kruiseGroup's DaemonSet has the template of Kubernetes' own.
const kruiseGroup = "apps.kruise.io"

func wanted(kind string) bool {
	return slices.ContainsFunc([]string{"DaemonSet", "Pod", "List", "DaemonSetList", "PodList", "RuntimeClass"}, func(want string) bool {
		return strings.EqualFold(kind, want)
	})
}

// value reads an object, or a list of them. implied is the kind of an item that names none.
func (r *reader) value(s source, implied string, depth int) {
	r.values++
	switch s = s.trimmed(); {
	case r.stopped:
	case r.values > maxItems:
		r.stop(s.at, "there are more than %d objects; keep only the DaemonSets", maxItems)
	case depth > maxNesting:
		r.fail(s.at, "lists are nested more than %d deep; flatten them", maxNesting)
	case s.json[0] == 'n':
	case s.json[0] == '[':
		r.items(s, s.json, implied, depth)
	case s.json[0] == '{':
		r.object(s, implied, depth)
	default:
		r.others++
	}
}

func (r *reader) items(list source, array []byte, implied string, depth int) {
	var elements []span
	if tooManyElements(array) {
		r.fail(list.at, "the list has more than %d items; keep only the DaemonSets in it", maxItems)
	} else if err := json.Unmarshal(array, &elements); err != nil {
		r.fail(list.at, "items is not a list; start each item with a dash")
	} else if list.cut != nil {
		r.cutItems(list, len(elements), implied, depth)
		return
	}
	for _, item := range list.items(elements) {
		r.value(item, implied, depth+1)
	}
}

// tooManyElements keeps a huge list of tiny values from filling the memory.
func tooManyElements(array []byte) bool {
	if len(array) <= maxItems {
		return false
	}
	var elements [maxItems + 1]present // What an array has no room for is passed over.
	return json.Unmarshal(array, &elements) == nil && bool(elements[maxItems])
}

func (r *reader) object(s source, implied string, depth int) {
	var head struct {
		APIVersion string `json:"apiVersion"`
		Kind       string `json:"kind"`
		Metadata   span   `json:"metadata"`
		Items      span   `json:"items"`
	}
	err := kubejson.UnmarshalCaseSensitivePreserveInts(s.json, &head)
	kind := cmp.Or(head.Kind, implied)
	if kind == "" && head.Metadata == nil && head.Items == nil {
		// A chart's values, a patch, or a line of Helm's own.
		r.others++
		return
	}
	r.objects++
	group, _, _ := strings.Cut(head.APIVersion, "/")
	switch {
	case err != nil:
		r.failDecoding(s, err)
	case kind == "":
		r.fail(s.at, `the object has no kind; add one, such as "kind: DaemonSet"`)
	case strings.Contains(kind, "{{"):
		r.fail(s.at, renderFix)
	case !wanted(kind), r.static && kind != "Pod":
	case kind == "RuntimeClass" && group == nodev1.GroupName:
		r.runtimeClass(s)
	case strings.Contains(group, ".") && group != kruiseGroup:
		r.warn(s.at, "skipped a %s of %.100q, which is not Kubernetes' own", kind, head.APIVersion)
	case kind == "DaemonSet":
		r.daemonSet(s)
	case kind == "Pod":
		r.pod(s)
	case kind != "List" && kind != "DaemonSetList" && kind != "PodList":
		r.fail(s.at, "there is no kind %q; mind the capitals, as in DaemonSet", kind)
	case head.Items != nil:
		r.items(s, head.Items, strings.TrimSuffix(kind, "List"), depth)
	}
}

func (r *reader) daemonSet(s source) {
	ds := new(appsv1.DaemonSet)
	if r.decode(s, ds, &ds.ObjectMeta, &ds.Spec.Template.Spec) {
		delete(ds.Annotations, corev1.LastAppliedConfigAnnotation)
		ds.ManagedFields = nil
		r.set.DaemonSets = put(r.set.DaemonSets, r.daemonSets, ds)
	}
}

func (r *reader) runtimeClass(s source) {
	if !r.affordable(s) {
		return
	}
	class := new(nodev1.RuntimeClass)
	if err := kubejson.UnmarshalCaseSensitivePreserveInts(s.json, class); err != nil {
		r.failDecoding(s, err)
		return
	}
	r.classes = append(r.classes, class)
}

func (r *reader) pod(s source) {
	pod := new(corev1.Pod)
	// Most charts hold a Pod that only helm test runs.
	if r.decode(s, pod, &pod.ObjectMeta, &pod.Spec) && (r.static || !strings.HasPrefix(pod.Annotations["helm.sh/hook"], "test")) {
		r.set.Pods = put(r.set.Pods, r.pods, pod)
	}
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

// decode fills an object, of which meta and spec are parts.
func (r *reader) decode(s source, object any, meta *metav1.ObjectMeta, spec *corev1.PodSpec) bool {
	if !r.affordable(s) {
		return false
	}
	unknown, err := kubejson.UnmarshalStrict(s.json, object, kubejson.DisallowUnknownFields)
	meta.Namespace = cmp.Or(meta.Namespace, r.namespace)
	name := meta.Namespace + "/" + meta.Name
	switch {
	case err != nil:
		r.failDecoding(s, err)
	case meta.Name == "" && meta.GenerateName == "":
		r.fail(s.at, "the object has no name; set metadata.name")
	case strings.Contains(name, "{{"):
		r.fail(s.at, renderFix)
	case len(spec.Containers) == 0:
		r.fail(s.at, "%.200q has no containers; give the whole object, and build a Kustomize patch first", name)
	default:
		// The field may be newer than this build, but a misspelt nodeSelector changes where a pod lands.
		for _, field := range unknown {
			r.warn(s.at, "ignored the %.200s of %.200q; check its spelling and indentation", field.Error(), name)
		}
		return true
	}
	return false
}

// affordable refuses an object whose decoding would take too much time or memory.
func (r *reader) affordable(s source) bool {
	if len(s.json) > maxObject {
		r.fail(s.at, "the object is larger than the %d MiB that an API server takes; make it smaller", maxObject>>20)
		return false
	}
	w := weigh(s.json)
	switch r.kept += w.bytes; {
	case w.items > maxItems:
		r.fail(s.at, "the object has more than %d keys and list items; make it smaller", maxItems)
	case r.kept > maxKept:
		r.stop(s.at, "the objects would take more than %d MiB of memory; keep only this cluster's DaemonSets", maxKept>>20)
	case w.wild != "":
		r.fail(s.at, "the quantity %.100q is out of range; write one such as 100m or 5Gi", w.wild)
	default:
		return true
	}
	return false
}

func (r *reader) failDecoding(s source, err error) {
	mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err)
	if !ok {
		r.fail(s.at, "a value of this object is not valid (%.200s); correct it, or fill in its placeholder", err.Error())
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
	r.fail(s.locate(mismatch), "%s must be %s", mismatch.Field, fix)
}
