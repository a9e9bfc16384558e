package doctor

import (
	"cmp"
	"context"

	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/decision/scheduling"
	"github.com/nodeinit/nodeinit/internal/kube"
)

var listPods = authorizationv1.ResourceAttributes{Verb: "list", Resource: "pods"}

// pendingPods reports whether nodes may list pending pods. If they may not, it also says whether some DaemonSet's token
// already gives root on every node that permission.
func (r *Report) pendingPods(ctx context.Context, user kube.User, installed kube.Installation, daemonSets []*appsv1.DaemonSet) {
	const name = "pending pods"
	grant := "run: nodeinit manifests --apply --pending-pods"
	if owner := installed.Owner; owner.Name != "" {
		grant = "give " + owner.Name + " the chart's pendingPods: true, or the output of nodeinit manifests --pending-pods"
	}
	switch granted, err := user.May(ctx, kube.ServiceAccount(api.Namespace, api.Name), listPods); {
	case err != nil:
		r.skip(name, err)
	case granted && installed.PendingPods:
		r.add(name, OK, "a held node may list them, and pulls the images of those that would fit it", "")
	case installed.PendingPods:
		r.add(name, Warning, "the manifests are for listing them, but nodeinit's token may not", grant)
	default:
		detail := "nodes do not list them, so a pod's image is downloaded only once the pod is bound"
		if ds := listsPodsEverywhere(ctx, user, daemonSets); ds != nil {
			detail += "; the token of DaemonSet " + scheduling.Key(ds) + " can already list all pods on every node"
		}
		r.add(name, OK, detail+"; to change that, "+grant, "")
	}
}

func listsPodsEverywhere(ctx context.Context, user kube.User, daemonSets []*appsv1.DaemonSet) *appsv1.DaemonSet {
	anyNode := scheduling.Node("any", nil, nil)
	for _, ds := range daemonSets {
		spec := &ds.Spec.Template.Spec
		if mounts := spec.AutomountServiceAccountToken; mounts != nil && !*mounts || !scheduling.Targets(ds, anyNode, nil) {
			continue
		}
		account := kube.ServiceAccount(ds.Namespace, cmp.Or(spec.ServiceAccountName, "default"))
		if may, _ := user.May(ctx, account, listPods); may { // Errors are ignored, because the caller's access review has just succeeded.
			return ds
		}
	}
	return nil
}
