package check

import (
	"context"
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
		return nil, unknownError{err}
	case node == nil:
		return nil, unknownf("the Node is not registered yet")
	}
	return node, nil
}

func (asksCluster) late(time.Duration) error { return clusterSilent() }

func clusterSilent() error { return unknownf("the API server did not answer in time") }
