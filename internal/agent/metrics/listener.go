package metrics

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"time"

	"golang.org/x/net/netutil"

	"github.com/nodeinit/nodeinit/internal/background"
)

const (
	// maxConnections keeps clients from using up the file descriptors that the agent needs.
	maxConnections = 16
	requestTimeout = 5 * time.Second
	contentType    = "text/plain; version=0.0.4; charset=utf-8"
)

// keepListening serves the metrics, and retries for as long as nodeinit runs: the port may become free, and the address may
// not be up yet.
func (e *Exporter) keepListening(ctx context.Context, address string, again time.Duration) {
	for warned := false; ; {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
		if err == nil {
			e.log.Info("serving metrics", "address", listener.Addr().String())
			warned, err = false, e.serve(ctx, listener)
		}
		if !warned && ctx.Err() == nil {
			warned = true
			e.log.Warn("metrics are not served; free the address or change metrics.listen", "err", err)
		}
		if !background.Sleep(ctx, again) {
			return
		}
	}
}

// serve closes the listener before it returns.
func (e *Exporter) serve(ctx context.Context, listener net.Listener) error {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /metrics", e.answer)
	server := &http.Server{
		Handler: mux, ReadTimeout: requestTimeout, WriteTimeout: requestTimeout, MaxHeaderBytes: 16 << 10,
		// Clients' errors are logged at debug level, so that they cannot fill the journal.
		ErrorLog: slog.NewLogLogger(e.log.Handler(), slog.LevelDebug),
	}
	// An idle connection would count against maxConnections.
	server.SetKeepAlivesEnabled(false)
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	return server.Serve(netutil.LimitListener(listener, maxConnections))
}

func (e *Exporter) answer(w http.ResponseWriter, _ *http.Request) {
	s := e.snapshot()
	if s.status == nil {
		http.Error(w, "nodeinit has not looked at the node yet", http.StatusServiceUnavailable)
		return
	}
	w.Header().Set("Content-Type", contentType)
	_, _ = w.Write(render(s)) // An error means that the client has gone.
}
