package kube

import (
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"

	"golang.org/x/net/http/httpproxy"
)

// Proxy is the HTTPS proxy for the API server. The zero value is a direct connection.
type Proxy struct{ url, except string }

// ProxyOf returns the proxy in kubelet's environment, which is known to reach the API server. With a nil env, it reads nodeinit's own.
func ProxyOf(env []string) Proxy {
	if env == nil {
		env = os.Environ()
	}
	get := func(name string) string {
		for _, spelling := range []string{name, strings.ToLower(name)} {
			for _, entry := range slices.Backward(env) {
				if value, ok := strings.CutPrefix(entry, spelling+"="); ok && value != "" {
					return value
				}
			}
		}
		return ""
	}
	return Proxy{get("HTTPS_PROXY"), get("NO_PROXY")}
}

func (p Proxy) forRequest(r *http.Request) (*url.URL, error) {
	return (&httpproxy.Config{HTTPSProxy: p.url, NoProxy: p.except}).ProxyFunc()(r.URL)
}
