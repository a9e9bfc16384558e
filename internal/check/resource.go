package check

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/config"
)

type resourceCheck struct {
	config.ResourceCheck
	asksCluster
}

func (c resourceCheck) attempt(ctx context.Context) error {
	node, err := c.node(ctx)
	if err != nil {
		return err
	}
	switch have := node.Status.Allocatable[corev1.ResourceName(c.Name)]; {
	case have.IsZero():
		return fmt.Errorf("the Node has no allocatable %s; see the log of the device plugin that provides it", c.Name)
	case have.CmpInt64(int64(c.Min)) < 0:
		return fmt.Errorf("the Node has %s allocatable %s, and needs %s", &have, c.Name, c.Min)
	}
	return nil
}
