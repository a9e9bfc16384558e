package probe

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// These are kubelet's limits.
const (
	maxBody     = 10 << 10
	maxRequests = 10
)

func getHTTP(ctx context.Context, address string, action *corev1.HTTPGetAction) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, urlOf(address, action), nil)
	if err != nil {
		return err
	}
	request.Header = headerOf(action)
	request.Host = request.Header.Get("Host")

	client := http.Client{CheckRedirect: redirect, Transport: &http.Transport{
		// The context that net/http passes to the dialer outlives a cancelled request, so the attempt's context is used.
		DialContext:        func(_ context.Context, _, address string) (net.Conn, error) { return dial(ctx, address) },
		TLSClientConfig:    &tls.Config{InsecureSkipVerify: true},
		ForceAttemptHTTP2:  true,
		DisableKeepAlives:  true,
		DisableCompression: true,
	}}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	// To kubelet, a body that stalls or breaks off is a failure whatever the status.
	if _, err := io.Copy(io.Discard, io.LimitReader(response.Body, maxBody)); err != nil {
		return err
	}
	if code := response.StatusCode; code < http.StatusOK || code >= http.StatusBadRequest {
		return fmt.Errorf("%s answered %d", address, code)
	}
	return nil
}

// urlOf builds the probe's URL. The path may carry a query, but cannot change the host. A path that does not parse is
// escaped as a whole.
func urlOf(address string, action *corev1.HTTPGetAction) string {
	u, err := url.Parse(action.Path)
	if err != nil {
		u = &url.URL{Path: action.Path}
	}
	u.Scheme, u.Host = strings.ToLower(string(cmp.Or(action.Scheme, corev1.URISchemeHTTP))), address
	return u.String()
}

// headerOf returns the probe's headers with kubelet's defaults. An empty Accept removes that header; net/http does the same
// for an empty User-Agent.
func headerOf(action *corev1.HTTPGetAction) http.Header {
	header := http.Header{}
	for _, h := range action.HTTPHeaders {
		header.Add(h.Name, h.Value)
	}
	for name, value := range map[string]string{"User-Agent": userAgent, "Accept": "*/*"} {
		if header[name] == nil {
			header.Set(name, value)
		}
	}
	if header.Get("Accept") == "" {
		header.Del("Accept")
	}
	return header
}

// redirect follows redirects only on the same host. A redirect to another host is the final response, and counts as a pass.
func redirect(next *http.Request, via []*http.Request) error {
	switch {
	case next.URL.Hostname() != via[0].URL.Hostname():
		return http.ErrUseLastResponse
	case len(via) >= maxRequests:
		return errors.New("it redirects without end")
	}
	return nil
}
