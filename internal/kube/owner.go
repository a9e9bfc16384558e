package kube

import (
	"cmp"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeinit/nodeinit/internal/input"
)

// An Owner is another tool that has applied nodeinit's objects, such as Helm. nodeinit leaves such objects alone,
// since the owner would conflict with a change or undo it. The zero value is no owner.
type Owner struct {
	// Name is as in "Helm release kube-system/nodeinit".
	Name string
	// Apply and Delete are the advice for making the owner apply or delete the objects.
	Apply, Delete string
	// Chart says that the owner installs the Helm chart, and so has all of the objects.
	Chart bool
}

func ownerOf(object metav1.Object) Owner {
	labels, annotations := object.GetLabels(), object.GetAnnotations()
	text := func(untrusted string) string { return input.Line(untrusted, 100) }
	flux := func(kind, prefix string) Owner {
		name, namespace := text(labels[prefix+"/name"]), text(labels[prefix+"/namespace"])
		what := "Flux " + kind + " " + namespace + "/" + name
		return Owner{what, "run: flux reconcile " + strings.ToLower(kind) + " " + name + " -n " + namespace, "remove " + what, kind == "HelmRelease"}
	}
	application, _, _ := strings.Cut(annotations["argocd.argoproj.io/tracking-id"], ":")
	switch release, namespace := text(annotations["meta.helm.sh/release-name"]), text(annotations["meta.helm.sh/release-namespace"]); {
	case labels["helm.toolkit.fluxcd.io/name"] != "":
		return flux("HelmRelease", "helm.toolkit.fluxcd.io")
	case labels["kustomize.toolkit.fluxcd.io/name"] != "":
		return flux("Kustomization", "kustomize.toolkit.fluxcd.io")
	case application != "" || labels["argocd.argoproj.io/instance"] != "":
		name := text(cmp.Or(application, labels["argocd.argoproj.io/instance"]))
		return Owner{Name: "Argo CD application " + name, Apply: "run: argocd app sync " + name, Delete: "run: argocd app delete " + name}
	case release != "":
		where := " -n " + namespace
		return Owner{"Helm release " + namespace + "/" + release, "run: helm upgrade " + release + " CHART" + where + " --reset-then-reuse-values", "run: helm uninstall " + release + where, true}
	}
	return Owner{}
}

// Rephrase turns advice to apply the manifests into the owner's terms.
func (o Owner) Rephrase(advice string) string {
	if o.Name == "" {
		return advice
	}
	return strings.NewReplacer(forThisNode, "give "+o.Name+" the node's taint and ConfigMap, and "+o.Apply, ApplyManifests, o.Apply).Replace(advice)
}
