// Package toleration says how to give a DaemonSet more tolerations through the tool that manages it,
// since that tool undoes a change to the DaemonSet itself at the next upgrade.
package toleration

import (
	"cmp"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Advice says how to add tolerations so that they survive an upgrade.
type Advice struct {
	Step string // One line: an imperative clause in lower case, without a full stop.
	Text string // What to paste: YAML of several lines, without a final newline.
}

// OneLine is Step, followed by Text in YAML's flow style.
func (a Advice) OneLine() string {
	if a.Text == "" {
		return a.Step
	}
	return a.Step + ": " + flow(a.Text)
}

// Advise says how to tolerate every taint with one of the keys, and keep the DaemonSet's other tolerations.
//
// A chart's labels do not prove that Helm manages the DaemonSet: rendered manifests keep those labels, and operators copy
// their own labels. So the labels and annotations that a tool adds when it applies an object are checked first.
func Advise(ds *appsv1.DaemonSet, keys ...string) Advice {
	if owner := metav1.GetControllerOf(ds); owner != nil {
		return forOwner(ds, owner, keys)
	}
	if name := ds.Labels["helm.toolkit.fluxcd.io/name"]; name != "" {
		release := qualified(ds.Labels["helm.toolkit.fluxcd.io/namespace"], name)
		return helmValues(ds, keys, "add this to spec.values of the Flux HelmRelease "+release)
	}
	if name := ds.Annotations[releaseName]; name != "" {
		release := qualified(ds.Annotations["meta.helm.sh/release-namespace"], name)
		return helmValues(ds, keys, "add this to the values of the Helm release "+release+", and upgrade it")
	}
	if name := ds.Labels["kustomize.toolkit.fluxcd.io/name"]; name != "" {
		kustomization := qualified(ds.Labels["kustomize.toolkit.fluxcd.io/namespace"], name)
		return kustomizePatch(ds, keys, "add this to the spec of the Flux Kustomization "+kustomization)
	}
	switch app := argoApplication(ds); {
	case builtByKustomize(ds):
		return kustomizePatch(ds, keys, "add this to the kustomization.yaml that builds the DaemonSet, and apply it")
	case app != "" && renderedByHelm(ds):
		return helmValues(ds, keys, "add this to the Helm values of the Argo CD Application "+word(app)+", and sync it")
	case app != "":
		return kustomizePatch(ds, keys, "add the tolerations to the manifest in the source of the Argo CD Application "+
			word(app)+", or add this to its kustomization.yaml")
	case renderedByHelm(ds):
		return helmValues(ds, keys, "add this to the Helm values that the DaemonSet is rendered with, or the list to its manifest if you keep only that")
	}
	return kustomizePatch(ds, keys, "add the tolerations to the DaemonSet's manifest, or add this to a kustomization.yaml that includes it")
}

const managedBy = "app.kubernetes.io/managed-by"

// argoApplication reads the tracking ID, which is APPLICATION:GROUP/KIND:NAMESPACE/NAME, or else the usual tracking label.
func argoApplication(ds *appsv1.DaemonSet) string {
	app, _, _ := strings.Cut(ds.Annotations["argocd.argoproj.io/tracking-id"], ":")
	return cmp.Or(app, ds.Labels["argocd.argoproj.io/instance"])
}
