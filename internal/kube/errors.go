package kube

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// ApplyManifests is the fix for all that the cluster's side can lack.
const ApplyManifests = "run: nodeinit manifests --apply"

// Error is a failed request, put so that an operator can act on it.
type Error struct {
	Reason string
	Fix    string
	Err    error
}

func (e *Error) Error() string {
	if e.Fix == "" {
		return e.Reason
	}
	return e.Reason + " (" + e.Fix + ")"
}

func (e *Error) Unwrap() error { return e.Err }

// credentialsError means that no request was sent.
type credentialsError struct{ error }

func (e *credentialsError) Unwrap() error { return e.error }

func noCredentials(err error) bool {
	_, ok := errors.AsType[*credentialsError](err)
	return ok
}

// isUnreachable covers all that fails before an answer: dialling, TLS and timeouts.
func isUnreachable(err error) bool {
	_, ok := errors.AsType[*url.Error](err)
	return ok && !errors.Is(err, errRateLimit)
}

// explain wraps err, the failure of action. ifForbidden is the fix for a 403.
func explain(action string, err error, ifForbidden string) error {
	if _, explained := errors.AsType[*Error](err); err == nil || explained {
		return err
	}
	e := &Error{Reason: fmt.Sprintf("cannot %s: %v", action, err), Err: err}
	transport, unreachable := errors.AsType[*url.Error](err)
	switch {
	case noCredentials(err):
		e.Reason = "kubelet has no credentials yet: " + err.Error()
		e.Fix = "if this lasts, see kubelet's log and kubectl get csr"
	case apierrors.IsForbidden(err):
		e.Reason, e.Fix = fmt.Sprintf("not permitted to %s: %v", action, err), ifForbidden
	case apierrors.IsUnauthorized(err):
		e.Reason = fmt.Sprintf("cannot %s: the API server does not accept the credentials", action)
		e.Fix = "check the machine's clock and kubelet's certificate"
	case errors.Is(err, errRateLimit):
		e.Reason, e.Fix = fmt.Sprintf("cannot %s: %v", action, errRateLimit), "see journalctl -u nodeinit for what it keeps asking"
	case unreachable:
		// The URL's query and the local port differ at each try, and would rewrite the Node each time.
		cause := transport.Err
		if op, ok := errors.AsType[*net.OpError](cause); ok {
			cause = op.Err
		}
		host := transport.URL
		if parsed, err := url.Parse(host); err == nil {
			host = parsed.Host
		}
		e.Reason = fmt.Sprintf("cannot reach the API server at %s: %v", host, cause)
		e.Fix = "check the API server and the network path to it"
	}
	return e
}

// WorthRetrying reports whether the same request could succeed later.
func WorthRetrying(err error) bool {
	return !apierrors.IsInvalid(err) && !apierrors.IsBadRequest(err) && !apierrors.IsForbidden(err)
}

// tokenError means that the request which needed the token was not sent.
type tokenError struct{ error }

func (e *tokenError) Unwrap() error { return e.error }

// Denial is the API server's own words for a request that it will not accept, or "" if that is not why it failed.
func Denial(err error) string {
	_, noToken := errors.AsType[*tokenError](err)
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok && !noToken && !WorthRetrying(err) {
		return status.Error()
	}
	return ""
}

// RetryAfter is the pause that the API server has asked for with this error, or 0.
func RetryAfter(err error) time.Duration {
	seconds, _ := apierrors.SuggestsClientDelay(err)
	return time.Duration(seconds) * time.Second
}
