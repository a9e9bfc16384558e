package kube

import (
	"context"
	"net/http"

	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/client-go/rest"
)

// An Identity is a user and its groups, as the API server sees them.
type Identity struct {
	User   string
	Groups []string
}

// ServiceAccount returns the identity of that account's tokens.
func ServiceAccount(namespace, name string) Identity {
	return Identity{"system:serviceaccount:" + namespace + ":" + name, []string{"system:serviceaccounts", "system:serviceaccounts:" + namespace, "system:authenticated"}}
}

// May asks the API server's authorizers, which know nothing of admission policies.
func (u User) May(ctx context.Context, who Identity, what authorizationv1.ResourceAttributes) (bool, error) {
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{User: who.User, Groups: who.Groups, ResourceAttributes: &what}}
	err := u.client.asNode(http.MethodPost, "/apis/authorization.k8s.io/v1/subjectaccessreviews", func(r *rest.Request) error {
		return r.Body(review).Timeout(requestTimeout).Do(ctx).Into(review)
	})
	return review.Status.Allowed, u.advise(explain("ask what "+who.User+" may do", err, ""), "create SubjectAccessReviews")
}
