package check

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
)

const noCredentials = "the check needs kubelet's credentials, to ask the API server"

// asksCluster is part of each kind that judges what the API server says.
type asksCluster struct{ cluster Cluster }

func (a asksCluster) node(ctx context.Context) (*corev1.Node, error) {
	node, err := a.cluster.Node(ctx)
	switch {
	case err != nil:
		return nil, offline(err)
	case node == nil:
		return nil, offline(errors.New("the Node is not registered yet"))
	}
	return node, nil
}

func (asksCluster) late(time.Duration) error { return clusterSilent() }

func clusterSilent() error { return offline(errors.New("the API server did not answer in time")) }

// offlineError is an unknown result that is the API server's doing, and so the whole fleet's.
type offlineError struct{ error }

func (e offlineError) Unwrap() error { return e.error }

func offline(err error) error { return offlineError{unknownError{err}} }
