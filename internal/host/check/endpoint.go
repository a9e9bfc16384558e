package check

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/nodeinit/nodeinit/internal/config"
)

const userAgent = "nodeinit"

// An endpoint is where a server listens. Each attempt connects afresh, and never through a proxy.
type endpoint struct{ network, address string }

// endpointOf returns the Unix socket if one is given, and otherwise the TCP address.
func endpointOf(address, socket string) endpoint {
	if socket != "" {
		return endpoint{"unix", socket}
	}
	return endpoint{"tcp", address}
}

// connectError is a failure to connect, already worded as a reason.
type connectError struct{ error }

func (e connectError) Unwrap() error { return e.error }

func (e endpoint) dial(ctx context.Context) (net.Conn, error) {
	dialer := net.Dialer{KeepAlive: -1}
	conn, err := dialer.DialContext(ctx, e.network, e.address)
	if err == nil {
		return conn, nil
	}
	if lookup, ok := errors.AsType[*net.DNSError](err); ok {
		return nil, connectError{lookupProblem(lookup)}
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, connectError{e.missing()}
	}
	return nil, connectError{fmt.Errorf("cannot connect to %s: %w", e.address, cause(err))}
}

func (e endpoint) missing() error {
	return fmt.Errorf("the socket %s does not exist: its server has not started, or listens elsewhere", e.address)
}

// dialTLS connects with TLS. It expects a certificate for host, unless trust sets another server name.
func (e endpoint) dialTLS(ctx context.Context, host string, trust config.Trust, protocol string) (net.Conn, error) {
	settings := &tls.Config{
		ServerName:         cmp.Or(trust.ServerName, host),
		InsecureSkipVerify: trust.InsecureSkipVerify,
		NextProtos:         []string{protocol},
	}
	if trust.CAFile != "" {
		var err error
		if settings.RootCAs, err = readAuthorities(trust.CAFile); err != nil {
			return nil, connectError{err}
		}
	}
	conn, err := e.dial(ctx)
	if err != nil {
		return nil, err
	}
	secured := tls.Client(conn, settings)
	if err := secured.HandshakeContext(ctx); err != nil {
		_ = conn.Close()
		return nil, connectError{fmt.Errorf("cannot start TLS with %s: %s", e.address, handshakeProblem(err))}
	}
	return secured, nil
}

// readAuthorities reads a CA bundle. It is called at each attempt, because the file may appear late or be renewed.
func readAuthorities(path string) (*x509.CertPool, error) {
	const maxBundle = 1 << 20
	f, err := os.Open(path)
	if err != nil {
		return nil, unknownf("cannot read the caFile %s: %w", path, cause(err))
	}
	defer f.Close()
	pem, err := io.ReadAll(io.LimitReader(f, maxBundle))
	if err != nil {
		return nil, unknownf("cannot read the caFile %s: %w", path, cause(err))
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(pem) {
		return nil, unknownf("the caFile %s holds no PEM certificate", path)
	}
	return pool, nil
}

func handshakeProblem(err error) string {
	// Go's message for this error contains the current time, so the reason would change at each attempt.
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.Expired {
		return fmt.Sprintf("its certificate is valid only from %s to %s; renew it, or check the clock",
			invalid.Cert.NotBefore.Format(time.RFC3339), invalid.Cert.NotAfter.Format(time.RFC3339))
	}
	if _, ok := errors.AsType[x509.UnknownAuthorityError](err); ok {
		return "its certificate is signed by an unknown authority; name the right one in caFile"
	}
	if mismatch, ok := errors.AsType[x509.HostnameError](err); ok {
		return fmt.Sprintf("its certificate is not for %s; set serverName to a name that it has", mismatch.Host)
	}
	if _, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		return "it does not speak TLS"
	}
	if hungUp(err) {
		return "it closed the connection"
	}
	return cause(err).Error()
}

// hungUp reports whether err is any of the errors that a closed connection can cause. Which of them occurs depends on
// timing.
func hungUp(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, net.ErrClosed) ||
		errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

func noAnswer(who string, timeout time.Duration) error {
	return fmt.Errorf("%s did not answer within %s", who, timeout)
}
