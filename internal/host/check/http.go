package check

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/nodeinit/nodeinit/internal/config"
)

const (
	maxBody      = 64 << 10
	maxHeaders   = 64 << 10
	maxRedirects = 10
)

// httpCheck never quotes the server's response in a reason, because the response may differ each time, or echo a secret
// header.
type httpCheck struct {
	config.HTTPCheck
	body *regexp.Regexp
	// name is the URL without the parts that may be secret.
	name string
}

func newHTTP(c config.HTTPCheck) kind {
	u, urlErr := url.Parse(c.URL)
	body, bodyErr := regexp.Compile(c.Body)
	if urlErr != nil || bodyErr != nil {
		return unusable("the check's url or body is not valid; run nodeinit validate")
	}
	name := u.Scheme + "://" + u.Host + u.EscapedPath()
	if c.Socket != "" {
		name += " on " + c.Socket
	}
	return httpCheck{c, body, name}
}

func (c httpCheck) attempt(ctx context.Context) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.URL, nil)
	if err != nil {
		return c.problem(err)
	}
	request.Header.Set("User-Agent", userAgent)
	request.Header.Set("Accept", "*/*")
	for name, value := range c.Headers {
		request.Header.Set(name, value)
	}
	request.Host = request.Header.Get("Host")

	client := http.Client{Transport: c.transport(ctx), CheckRedirect: c.redirect}
	response, err := client.Do(request)
	if err != nil {
		return c.problem(err)
	}
	defer response.Body.Close()
	if code := response.StatusCode; !c.Status.Allow(code) {
		return fmt.Errorf("%s answered %s, not %s", c.name, strings.TrimSpace(fmt.Sprint(code, " ", http.StatusText(code))), c.Status)
	}
	// The body is read even if there is no pattern to match. Otherwise the server would log a connection reset at each
	// attempt.
	body, err := io.ReadAll(io.LimitReader(response.Body, maxBody))
	switch {
	case err != nil:
		return c.problem(err)
	case !c.body.Match(body):
		return fmt.Errorf("%s answered with a body that does not match %#q", c.name, c.Body)
	}
	return nil
}

// transport returns a transport that dials with the attempt's context. The context that net/http passes to a dialer outlives
// a cancelled request.
func (c httpCheck) transport(ctx context.Context) *http.Transport {
	return &http.Transport{
		DialContext: func(_ context.Context, _, address string) (net.Conn, error) {
			return endpointOf(address, c.Socket).dial(ctx)
		},
		DialTLSContext: func(_ context.Context, _, address string) (net.Conn, error) {
			host, _, _ := net.SplitHostPort(address)
			return endpointOf(address, c.Socket).dialTLS(ctx, host, c.Trust(), "http/1.1")
		},
		DisableKeepAlives:      true,
		DisableCompression:     true,
		MaxResponseHeaderBytes: maxHeaders,
	}
}

// redirect follows redirects only on the same host, as kubelet does, and stops at a status that the check accepts.
func (c httpCheck) redirect(next *http.Request, via []*http.Request) error {
	switch {
	case next.URL.Hostname() != via[0].URL.Hostname(), len(c.Status) > 0 && c.Status.Allow(next.Response.StatusCode):
		return http.ErrUseLastResponse
	case via[0].URL.Scheme == "https" && next.URL.Scheme != "https": // The headers would be sent unencrypted.
		return errors.New("it redirects from https to http")
	case len(via) >= maxRedirects:
		return errors.New("it redirects without end")
	}
	return nil
}

func (c httpCheck) problem(err error) error {
	if connect, ok := errors.AsType[connectError](err); ok {
		return connect
	}
	if request, ok := errors.AsType[*url.Error](err); ok {
		err = request.Err
	}
	// net/http does not export its error for a connection that closed before the request was sent.
	if hungUp(err) || strings.Contains(err.Error(), "server closed idle connection") {
		return fmt.Errorf("%s closed the connection without a full answer", c.name)
	}
	// Text after a quotation mark was sent by the server, so it is cut off.
	text, _, _ := strings.Cut(cause(err).Error(), `"`)
	return fmt.Errorf("cannot get %s: %s", c.name, strings.TrimRight(text, ": "))
}

func (c httpCheck) late(timeout time.Duration) error { return noAnswer(c.name, timeout) }
