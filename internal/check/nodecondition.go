package check

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/config"
)

type conditionCheck struct {
	config.NodeConditionCheck
	asksCluster
}

func (c conditionCheck) attempt(ctx context.Context) error {
	node, err := c.node(ctx)
	if err != nil {
		return err
	}
	for _, condition := range node.Status.Conditions {
		if string(condition.Type) != c.Type {
			continue
		}
		if string(condition.Status) == string(c.Status) {
			return nil
		}
		// The message is left out: it is on the Node already, and may change at each heartbeat.
		status := string(condition.Status)
		if condition.Reason != "" {
			status += " (" + condition.Reason + ")"
		}
		err := fmt.Errorf("the Node's condition %s is %s, not %s", c.Type, status, c.Status)
		if condition.Status == corev1.ConditionUnknown {
			return unknownError{err}
		}
		return err
	}
	return unknownf("the Node has no condition %s; see that what sets it, such as node-problem-detector, runs here", c.Type)
}
