package plan

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
)

// Untolerated returns those keys whose NoSchedule taint keeps the DaemonSet from getting a pod.
func Untolerated(ds *appsv1.DaemonSet, keys ...string) []string {
	var lacking []string
	for _, key := range keys {
		if !Tolerates(ds, corev1.Taint{Key: key, Effect: corev1.TaintEffectNoSchedule}) {
			lacking = append(lacking, key)
		}
	}
	return lacking
}

// TolerationPatch is the kubectl command that adds a toleration for each key.
// It is a JSON patch, since any other kind would replace the tolerations that are there.
func TolerationPatch(ds *appsv1.DaemonSet, keys ...string) string {
	const add = `{"op":"add","path":"/spec/template/spec/tolerations%s","value":%s}`
	var values, steps []string
	for _, key := range keys {
		value, _ := json.Marshal(corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists}) // Strings always encode.
		values, steps = append(values, string(value)), append(steps, fmt.Sprintf(add, "/-", value))
	}
	if len(ds.Spec.Template.Spec.Tolerations) == 0 {
		// The test fails if the cluster's copy has tolerations, which the new list would replace.
		const none = `{"op":"test","path":"/spec/template/spec/tolerations","value":null}`
		steps = []string{none, fmt.Sprintf(add, "", "["+strings.Join(values, ",")+"]")}
	}
	name := shellWord(ds.Name)
	if strings.HasPrefix(ds.Name, "-") {
		name = shellWord("daemonset/" + ds.Name) // Or kubectl would take it for a flag.
	} else {
		name = "daemonset " + name
	}
	return fmt.Sprintf("kubectl -n %s patch %s --type=json -p %s", shellWord(ds.Namespace), name, shellWord("["+strings.Join(steps, ",")+"]"))
}

var plainWord = regexp.MustCompile(`^[\w./-]+$`)

// shellWord keeps a name from a file a mere name when the command is pasted.
func shellWord(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
