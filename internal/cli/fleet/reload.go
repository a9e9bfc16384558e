package fleet

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/nodeinit/nodeinit/internal/api"
)

// reloadsPerSecond spreads a large fleet's reads and writes: 5,000 nodes take 100 s.
const reloadsPerSecond = 50

// Reload has the nodes read their ConfigMap now, and waits for the hash that each then has. The timeout begins when the last has been asked.
func (c Cluster) Reload(ctx context.Context, nodes []Node, timeout time.Duration) []Result {
	request := time.Now().UTC().Format(time.RFC3339Nano)
	results, writes, pace := make([]*Result, len(nodes)), errgroup.Group{}, rate.NewLimiter(reloadsPerSecond, reloadsPerSecond)
	writes.SetLimit(10)
	for i, n := range nodes {
		if n.Phase == "" || n.Silent {
			results[i] = &Result{n.Name, false, "is not reloaded, since nodeinit is not running there"}
			continue
		}
		writes.Go(func() error {
			err := pace.Wait(ctx)
			if err == nil {
				_, err = c.user.Annotate(ctx, n.Object, api.ReloadAnnotation, &request)
			}
			if err != nil {
				results[i] = &Result{n.Name, false, "is not reloaded: " + err.Error()}
			}
			return nil
		})
	}
	_ = writes.Wait() // Each has put its error in its result.
	asked := time.Now()
	return c.await(ctx, nodes, results, timeout, func(_ context.Context, _, n Node) *Result {
		switch answered := n.Reloaded == request; {
		case answered && n.ConfigProblem != "":
			return &Result{n.Name, false, "keeps the config " + n.ConfigHash + ": " + n.ConfigProblem}
		case answered:
			return &Result{n.Name, true, "has the config " + n.ConfigHash}
		case time.Since(asked) > nodeAnswers:
			return &Result{n.Name, false, "has not answered: nodeinit is not running there, or is older than this command"}
		}
		return nil
	})
}
