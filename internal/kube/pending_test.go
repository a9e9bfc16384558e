package kube

import (
	"bytes"
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
)

func TestAListOfPendingPodsMayEndAnywhere(t *testing.T) {
	list := &corev1.PodList{Items: make([]corev1.Pod, 6)}
	for i := range list.Items {
		pod := &list.Items[i]
		pod.Name = fmt.Sprint("pod-", i)
		pod.Spec.Containers = []corev1.Container{{Image: []string{"rare", "common"}[min(i, 1)], Env: []corev1.EnvVar{{Name: "PASSWORD", Value: fmt.Sprint("hunter", i)}}}}
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Reason: corev1.PodReasonUnschedulable}}
	}
	var encoded bytes.Buffer
	if err := protobuf.NewSerializer(nil, nil).Encode(list, &encoded); err != nil {
		t.Fatal(err)
	}
	whole := groupPending(encoded.Bytes())
	if text := fmt.Sprintf("%+v", whole); len(whole) != 2 || whole[0].Count != 5 || whole[0].Images[0] != "common" || bytes.Contains([]byte(text), []byte("hunter")) {
		t.Fatalf("got %s", text)
	}
	for length, before := 0, 0; length < encoded.Len(); length++ {
		count := 0
		for _, group := range groupPending(encoded.Bytes()[:length]) {
			count += group.Count
		}
		if count < before || count > before+1 {
			t.Fatalf("%d bytes have %d pods, and one less had %d", length, count, before)
		}
		before = count
	}
}
