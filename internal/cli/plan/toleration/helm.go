package toleration

import (
	"cmp"
	"regexp"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
)

const releaseName = "meta.helm.sh/release-name"

// charts gives the values key for tolerations in each chart whose templates have been checked. The first row that matches
// applies.
var charts = []struct {
	name         string
	label, value string // Tells apart charts of one name, or the DaemonSets of one chart.
	key          string
}{
	{name: "alloy", key: "controller.tolerations"},
	{name: "aws-cloudwatch-metrics", key: "tolerations"},
	{name: "aws-for-fluent-bit", key: "tolerations"},
	// Datadog's template can add its own tolerations. The advice may repeat those in the values, which does no harm.
	{name: "datadog", key: "agents.tolerations"},
	{name: "falco", key: "tolerations"},
	{name: "fluent-bit", key: "tolerations"},
	{name: "fluent-bit-collector", key: "tolerations"},
	{name: "fluentd", label: "app.kubernetes.io/component", value: "forwarder", key: "forwarder.tolerations"}, // Bitnami's.
	{name: "fluentd", key: "tolerations"},
	{name: "nfd", label: "role", value: "worker", key: "worker.tolerations"}, // node-feature-discovery, under its alias in NVIDIA's device plugin chart.
	{name: "node-feature-discovery", label: "role", value: "worker", key: "worker.tolerations"},
	{name: "nvidia-device-plugin", key: "tolerations"},
	{name: "opentelemetry-collector", key: "tolerations"},
	{name: "promtail", key: "tolerations"},
	{name: "vector", key: "tolerations"},
}

// helmValues repeats the present tolerations, because a list in the values replaces the chart's default.
func helmValues(ds *appsv1.DaemonSet, keys []string, step string) Advice {
	var notes []string
	chart := chartName(ds)
	key := valuesKey(ds, chart)
	if key == "" {
		key = "tolerations"
		notes = append(notes, "tolerations is the usual key: check this chart's with helm show values")
	}
	// A subchart labels its objects with its own name, and no label names the parent chart.
	if chart != "" && chart != ds.Annotations[releaseName] {
		notes = append(notes, "if "+word(chart)+" is a subchart, nest this under that name")
	}
	if len(notes) > 0 {
		step += " (" + strings.Join(notes, "; ") + ")"
	}
	return Advice{Step: step, Text: wholeList(ds, keys, key)}
}

func valuesKey(ds *appsv1.DaemonSet, chart string) string {
	for _, c := range charts {
		if c.name == chart && (c.label == "" || ds.Labels[c.label] == c.value) {
			return c.key
		}
	}
	return ""
}

var chartVersion = regexp.MustCompile(`-v?\d+\.\d+.*$`)

// chartName reads a label of the form NAME-VERSION.
func chartName(ds *appsv1.DaemonSet) string {
	return chartVersion.ReplaceAllString(cmp.Or(ds.Labels["helm.sh/chart"], ds.Labels["chart"]), "")
}

func renderedByHelm(ds *appsv1.DaemonSet) bool {
	return chartName(ds) != "" || strings.EqualFold(ds.Labels[managedBy], "Helm") || ds.Labels["heritage"] == "Helm"
}
