package doctor

import (
	"cmp"
	"context"
	"errors"
	"slices"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/kube"
)

// This file asks the API server what nodeinit's token may do. That the RBAC objects and policies exist does not prove that
// they work.

type action = authorizationv1.ResourceAttributes

// beyondTheGrant are permissions that nodeinit's token must not have. No admission policy of nodeinit's restricts them, and
// a broad role would grant them.
var beyondTheGrant = []action{
	{Verb: "delete", Resource: "nodes"}, {Verb: "patch", Resource: "nodes", Subresource: "status"},
	{Verb: "get", Resource: "secrets", Namespace: api.Namespace}, {Verb: "create", Resource: "pods", Namespace: api.Namespace},
	{Verb: "patch", Group: "coordination.k8s.io", Resource: "leases", Namespace: corev1.NamespaceNodeLease},
}

func (r *Report) manifests(ctx context.Context, user kube.User, installed kube.Installation, nodes []*corev1.Node) {
	const name = "manifests"
	who := installed.Identity()
	granted, err := user.May(ctx, who, action{Verb: "patch", Resource: "nodes"})
	inForce, probeErr := user.PoliciesInForce(ctx)
	switch err = cmp.Or(err, probeErr); {
	case err == nil && granted && !inForce:
		r.add(name, Problem, "the role is bound and an admission policy is not in force, so root on any node can change any Node", kube.ApplyManifests)
	case r.lacksGrant(name, user.CheckGrant(ctx, installed)):
	case installed.LiftedBy == config.ByController:
		r.add(name, OK, "node-readiness-controller has its rule for "+installed.TaintKey, "")
	case err != nil:
		r.skip(name, err)
	case !granted:
		r.add(name, Problem, who.User+" may not patch Nodes, so a new node cannot remove its taint", kube.ApplyManifests)
	default:
		r.add(name, OK, "the role is bound, and its admission policies are in force"+prefixed("; the objects belong to ", installed.Owner.Name), "")
		r.token(ctx, user, installed, nodes)
	}
}

func prefixed(prefix, text string) string {
	if text == "" {
		return ""
	}
	return prefix + text
}

func (r *Report) token(ctx context.Context, user kube.User, installed kube.Installation, nodes []*corev1.Node) {
	const name = "taint permission"
	who := installed.Identity()
	if i := slices.IndexFunc(beyondTheGrant, func(a action) bool { may, _ := user.May(ctx, who, a); return may }); i >= 0 { // Errors are ignored, because the caller's access review has just succeeded.
		r.add(name, Problem, who.User+" may also "+beyondTheGrant[i].Verb+" "+beyondTheGrant[i].Resource+", and so may root on any node",
			"remove the binding that gives it that; see kubectl auth can-i --list --as "+who.User)
		return
	}
	if len(nodes) == 0 {
		r.add(name, Skipped, "there is no Node to make a dry run on", "")
		return
	}
	node := nodes[0].Name
	own, other := kube.Rehearsal{User: user, As: who, Node: node}, kube.Rehearsal{User: user, As: who, Node: api.ProbeName}
	key := installed.Keys()[0]
	switch err := own.ToggleTaint(ctx, node, key); {
	case errors.Is(err, kube.ErrNoImpersonation):
		r.skip(name, err)
		return
	case err != nil:
		r.add(name, Problem, "a dry run shows that a node cannot change its taint "+key+": "+err.Error(), "exempt "+who.User+" from whatever denies it, or "+kube.ApplyManifests)
	case !denied(own.Patch(ctx, node, `{"metadata": {"labels": {"nodeinit/doctor": "dry-run"}}}`)):
		r.add(name, Problem, "a dry run shows that a node can change more than its taints", kube.ApplyManifests)
	case installed.LiftedBy != config.ByKubeconfig && !denied(other.ToggleTaint(ctx, node, key)):
		r.add(name, Problem, "a dry run shows that a node can change another's taints", kube.ApplyManifests)
	default:
		r.add(name, OK, "dry runs on Node "+node+" show that nodeinit can change its taint, and cannot set a label", "")
	}
	r.leases(ctx, own, installed)
}

func denied(err error) bool { return apierrors.IsInvalid(err) || apierrors.IsForbidden(err) }

func (r *Report) leases(ctx context.Context, own kube.Rehearsal, installed kube.Installation) {
	const name = "disruption limit"
	for _, pool := range []api.Pool{api.TaintPool, api.DrainPool} {
		if installed.Size(pool) == 0 {
			continue
		}
		if err := own.TakeLease(ctx, pool); err != nil {
			r.add(name, Problem, "a node cannot take a Lease, so whenFailing: "+string(pool)+" would never act: "+err.Error(), kube.ApplyManifests)
			return
		}
	}
	r.add(name, OK, "a dry run shows that a node can take a Lease", "")
}

// lacksGrant adds a finding, and returns true, if the error from CheckGrant shows for certain that the grant is missing.
func (r *Report) lacksGrant(name string, err error) bool {
	missing, explained := errors.AsType[*kube.Error](err)
	if !explained || !errors.Is(err, kube.ErrNoGrant) {
		return false
	}
	r.add(name, Problem, missing.Reason+", so a new node is not held, and one that is held cannot remove its taint", missing.Fix)
	return true
}
