package agent

import (
	"context"
	"os/exec"
	"time"

	"github.com/nodeinit/nodeinit/internal/decision/observed"
)

const (
	// restartAgain is how long a restart has to take effect before it is asked for again.
	restartAgain = 30 * time.Second
	// deadlineCommandTimeout ends a command that hangs.
	deadlineCommandTimeout = 5 * time.Minute
)

// kubeletJobs remembers what systemd has been asked to do.
type kubeletJobs struct {
	started bool
	// restarted is the last change of maxPods. No second is asked for before notBefore.
	restarted restart
	notBefore observed.Instant
}

type restart struct{ from, to int }

func (a *Agent) applyKubelet(ctx context.Context, t Turn) {
	jobs := &a.kubelet
	switch {
	case t.Startup.StartKubelet && !jobs.started && a.due(jobs.notBefore):
		if err := a.Kubelet.Start(ctx); err != nil {
			a.retryJob("kubelet is not started", err)
			return
		}
		jobs.started = true
		a.Log.Info("kubelet started")

	case t.Startup.RestartKubelet:
		// Comparing the values of maxPods, and not the processes, avoids a restart loop when kubelet comes back unchanged.
		next := restart{from: t.Seen.Kubelet.ReducedMaxPods, to: t.Startup.MaxPods}
		if next == jobs.restarted && !a.due(jobs.notBefore) {
			return
		}
		if a.findsSlicesBefore(ctx, next, t) {
			a.wake()
			return
		}
		jobs.restarted = next
		if err := a.Kubelet.Restart(ctx); err != nil {
			a.retryJob("kubelet is not restarted", err)
			return
		}
		jobs.notBefore = a.Now().Add(restartAgain)
		a.wakeBy(jobs.notBefore)
		a.Log.Info("kubelet restarted", "reducedMaxPodsWas", next.from, "reducedMaxPods", next.to)
	}
}

func (a *Agent) retryJob(outcome string, err error) {
	a.Log.Warn(outcome, "err", err)
	a.kubelet.notBefore = a.Now().Add(time.Second)
	a.wakeBy(a.kubelet.notBefore)
}

func (a *Agent) runDeadlineCommand(ctx context.Context, argv []string) {
	// The command runs only once, so the end of the loop does not cut it short.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), deadlineCommandTimeout)
	defer cancel()
	command := exec.CommandContext(ctx, argv[0], argv[1:]...)
	command.WaitDelay = time.Second
	if output, err := command.CombinedOutput(); err != nil {
		a.Log.Error("deadline.run failed", "program", argv[0], "err", err, "output", string(output[max(0, len(output)-1024):]))
		return
	}
	a.Log.Info("deadline.run finished", "program", argv[0])
}
