package kube

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestTheProxyIsKubelets(t *testing.T) {
	t.Setenv("HTTPS_PROXY", "http://own.example")
	t.Setenv("NO_PROXY", "other.example")
	for name, c := range map[string]struct {
		env  []string
		want string
	}{
		"kubelet is not known": {nil, "http://own.example"},
		"it has none":          {[]string{"HOME=/"}, "<nil>"},
		"it has one":           {[]string{"https_proxy=http://old.example", "https_proxy=http://new.example"}, "http://new.example"},
		"but not for this":     {[]string{"HTTPS_PROXY=http://new.example", "no_proxy=api.example"}, "<nil>"},
	} {
		got, err := ProxyOf(c.env).forRequest(httptest.NewRequestWithContext(t.Context(), http.MethodGet, "https://api.example", nil))
		if err != nil || fmt.Sprint(got) != c.want {
			t.Errorf("%s: got %v (%v), want %s", name, got, err, c.want)
		}
	}
}
