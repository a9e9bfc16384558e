package agent

import (
	"context"
	"log/slog"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/kube"
)

func (a *Agent) queueEvents(t Turn) {
	if a.uninstalling {
		return
	}
	p, now := &a.publisher, time.Now()
	for i, e := range t.Report.Events {
		level := slog.LevelInfo
		if e.Type == corev1.EventTypeWarning {
			level = slog.LevelWarn
		}
		a.Log.Log(context.Background(), level, e.Message, "event", e.Reason)
		if t.Seen.Node != nil {
			// An event is named after its time, so no two may share one.
			p.events = append(p.events, kube.NewEvent(t.Seen.Node, e.Type, e.Reason, e.Message, now.Add(time.Duration(i))))
		}
	}
	p.events = p.events[max(0, len(p.events)-mostQueued):]
}

// sendEvents sends one event a turn, so that none delays a release. It reports whether all are sent.
func (a *Agent) sendEvents(ctx context.Context) bool {
	p := &a.publisher
	if len(p.events) == 0 || !a.due(p.eventPace.notBefore) {
		return len(p.events) == 0
	}
	err := a.cluster.client.Send(ctx, p.events[0])
	p.eventPace.after(err, a.Now())
	if err != nil {
		a.Log.Warn("an event is not sent", "err", err)
	}
	if err == nil || !kube.WorthRetrying(err) {
		p.events = p.events[1:]
	}
	if len(p.events) > 0 {
		a.wakeBy(p.eventPace.notBefore)
	}
	return len(p.events) == 0
}
