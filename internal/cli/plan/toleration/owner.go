package toleration

import (
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// forOwner advises on a DaemonSet that an operator manages. The tolerations go into the operator's custom resource.
func forOwner(ds *appsv1.DaemonSet, owner *metav1.OwnerReference, keys []string) Advice {
	const datadogField = "spec.override.nodeAgent.tolerations"
	group, _, _ := strings.Cut(owner.APIVersion, "/")
	resource := "the " + word(owner.Kind) + " " + word(owner.Name)
	var field string
	switch owner.Kind + "." + group {
	case "ClusterPolicy.nvidia.com":
		// The chart writes the ClusterPolicy, so an upgrade would undo a change there too.
		if chartName(ds) == "gpu-operator" {
			return Advice{
				Step: "add this to the Helm values of NVIDIA's GPU operator, and upgrade it",
				Text: wholeList(ds, keys, "daemonsets.tolerations"),
			}
		}
		field = "spec.daemonsets.tolerations"
	case "NVIDIADriver.nvidia.com":
		field = "spec.tolerations"
	case "DatadogAgent.datadoghq.com":
		field = datadogField
	case "DatadogAgentInternal.datadoghq.com": // The operator's own copy of a DatadogAgent.
		resource, field = "the DatadogAgent behind "+resource, datadogField
	default:
		return Advice{
			Step: "set these tolerations in " + resource + ", which owns the DaemonSet (find the field with kubectl explain)",
			Text: wholeList(ds, keys, "tolerations"),
		}
	}
	return Advice{
		Step: "add this to " + resource + ", in the manifest or the Helm values that it comes from",
		Text: wholeList(ds, keys, field),
	}
}
