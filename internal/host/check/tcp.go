package check

import (
	"context"
	"time"
)

type tcpCheck struct{ endpoint }

func (c tcpCheck) attempt(ctx context.Context) error {
	conn, err := c.dial(ctx)
	if err == nil {
		_ = conn.Close()
	}
	return err
}

func (c tcpCheck) late(timeout time.Duration) error { return noAnswer(c.address, timeout) }
