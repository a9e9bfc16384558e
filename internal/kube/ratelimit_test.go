package kube

import (
	"context"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/nodeinit/nodeinit/internal/decision/scheduling"
)

type countingTransport struct{ requests atomic.Int32 }

func (t *countingTransport) RoundTrip(*http.Request) (*http.Response, error) {
	t.requests.Add(1)
	return &http.Response{StatusCode: http.StatusInternalServerError, Body: http.NoBody}, nil
}

func TestALoopIsLimitedAndLeavesRoomForATaintWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var server countingTransport
		limit := NewRateLimit()
		newClient := func() *Client {
			return New("n1", func() (*rest.Config, error) { return &rest.Config{Host: "http://api", Transport: &server}, nil }, limit)
		}
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		for range 10_000 {
			go newClient().DaemonSets(ctx) //nolint:errcheck // Most must fail.
			time.Sleep(time.Millisecond)
		}
		synctest.Wait()
		lists := server.requests.Load()
		if lists < requestBurst || lists > requestBurst+10*requestsPerSecond {
			t.Errorf("%d lists were sent in 10 s", lists)
		}

		began := time.Now()
		_, err := newClient().SetScheduling(ctx, &corev1.Node{}, scheduling.Scheduling{}, &corev1.Pod{})
		_, _ = newClient().Node(ctx) // The server fails everything.
		if sent := server.requests.Load() - lists; sent != 2 || time.Since(began) > 0 {
			t.Errorf("a token and a read of the Node took %s, and %d requests: %v", time.Since(began), sent, err)
		}
	})
}
