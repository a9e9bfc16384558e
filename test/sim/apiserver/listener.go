package apiserver

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"net/url"
	"sync"
	"syscall"

	"k8s.io/client-go/rest"
)

// An Endpoint serves HTTP over in-memory pipes. A goroutine that waits on a socket would keep synctest's clock from advancing.
type Endpoint struct {
	server   *http.Server
	listener listener
}

// Listen serves handler until Close.
func Listen(handler http.Handler) *Endpoint {
	closed := make(chan struct{})
	e := &Endpoint{
		server:   &http.Server{Handler: handler, ErrorLog: log.New(io.Discard, "", 0)},
		listener: listener{make(chan net.Conn), closed, sync.OnceFunc(func() { close(closed) })},
	}
	go e.server.Serve(e.listener) //nolint:errcheck // It ends at Close.
	return e
}

// Close cuts every connection, and refuses new ones.
func (e *Endpoint) Close() {
	e.listener.close()
	e.server.Close()
}

// Config is for a client with this bearer token. It sets Dial, since rest.AnonymousClientConfig would drop a Transport.
func (e *Endpoint) Config(token string) *rest.Config {
	return &rest.Config{
		Host: "http://apiserver.invalid", BearerToken: token, Dial: e.listener.dial,
		// This ignores the environment's proxy, and keeps the transport out of client-go's global cache.
		Proxy: func(*http.Request) (*url.URL, error) { return nil, nil },
	}
}

type listener struct {
	conns  chan net.Conn
	closed chan struct{}
	close  func()
}

func (l listener) dial(context.Context, string, string) (net.Conn, error) {
	client, server := net.Pipe()
	select {
	case l.conns <- server:
		return client, nil
	case <-l.closed:
		return nil, syscall.ECONNREFUSED
	}
}

func (l listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l listener) Close() error {
	l.close()
	return nil
}

func (listener) Addr() net.Addr { return &net.UnixAddr{Net: "pipe"} }
