package config

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"path"
	"regexp"
	"regexp/syntax"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"
	"k8s.io/apimachinery/pkg/api/validate/content"
)

func (s SystemdCheck) validate(r *report, at string) {
	r.require(at+".unit", s.Unit, "haproxy.service", checkUnit)
}

func checkUnit(unit string) error {
	suffix := path.Ext(unit)
	known := slices.Contains([]string{
		".service", ".socket", ".target", ".mount", ".automount", ".device", ".swap", ".timer", ".path", ".slice", ".scope"}, suffix)
	name := unit
	if known {
		name = strings.TrimSuffix(unit, suffix)
	}
	switch {
	case len(unit) > 255 || !regexp.MustCompile(`^[\w:.\\-]+(@[\w:.@\\-]+)?$`).MatchString(name):
		return fmt.Errorf("%s is not a unit's name; write one such as haproxy.service or getty@tty1.service, with no path", quote(unit))
	case !known:
		return fmt.Errorf("%s lacks its suffix; did you mean %q?", quote(unit), unit+".service")
	case unit == "nodeinit.service":
		return fmt.Errorf("%s is nodeinit itself; name a unit that the node depends on", quote(unit))
	}
	return nil
}

func (h HTTPCheck) validate(r *report, at string) {
	r.require(at+".url", h.URL, "http://127.0.0.1:8404/healthz", checkURL)
	r.optional(at+".body", h.Body, checkPattern)
	r.optional(at+".socket", h.Socket, checkSocket)
	h.Headers.validate(r, at+".headers")
	if !r.invalid[at+".url"] {
		isTLS := strings.HasPrefix(strings.ToLower(h.URL), "https:")
		validateTrust(r, at, h.Trust(), isTLS, "an https URL")
	}
}

// checkURL never quotes the URL, which may hold a password or a token.
func checkURL(text string) error {
	u, err := url.Parse(text)
	switch {
	case err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Hostname() == "" || strings.Contains(text, " "):
		return errors.New("is not an http or https URL with a host; write one such as http://127.0.0.1:8404/healthz, " +
			"or http://localhost/healthz with socket")
	case u.Port() != "" && !isPort(u.Port()):
		return errors.New("has a port that is out of range; use one from 1 to 65535")
	}
	return nil
}

func checkPattern(pattern string) error {
	const maxPattern = 1024
	if len(pattern) > maxPattern {
		return fmt.Errorf("is longer than %d bytes; match a shorter piece of the body", maxPattern)
	}
	_, err := regexp.Compile(pattern)
	if bad, ok := errors.AsType[*syntax.Error](err); ok {
		return fmt.Errorf(`%s is not a regular expression (%s); put \ before a character that is meant as itself`, quote(pattern), bad.Code)
	}
	return err
}

// validate never quotes a header's value, which may be a secret. Nor does it quote an invalid name: if the space after the colon
// is missing, YAML reads the value as part of the name.
func (h Headers) validate(r *report, at string) {
	if r.invalid[at] {
		return
	}
	seen := map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(h)) {
		switch header, canonical := child(at, name), http.CanonicalHeaderKey(name); {
		case !httpguts.ValidHeaderFieldName(name):
			r.addAt(r.line(header), at, "holds a name that is not a header's; %s", headersFix)
		case seen[canonical]:
			r.add(header, "is set twice, since case does not count; keep one of the two")
		case !httpguts.ValidHeaderFieldValue(h[name]):
			r.add(header, "holds a line break or another control character; write the value on one line")
		case canonical == "Host" && !httpguts.ValidHostHeader(h[name]):
			r.add(header, "is not a host; write a name with an optional port")
		default:
			seen[canonical] = true
		}
	}
}

const headersFix = `write each header as Name: "value", with the value in quotes`

func validateTrust(r *report, at string, t Trust, isTLS bool, needs string) {
	r.optional(at+".caFile", t.CAFile, checkPath)
	r.optional(at+".serverName", t.ServerName, checkHost)
	switch {
	case !isTLS && t != (Trust{}):
		r.add(at, "caFile, serverName and insecureSkipVerify need %s; use that, or remove them", needs)
	case t.InsecureSkipVerify && t.CAFile != "":
		r.add(at+".insecureSkipVerify", "would leave caFile unused; keep one of the two")
	}
}

func (t TCPCheck) validate(r *report, at string) {
	r.require(at+".address", t.Address, "127.0.0.1:5432", checkAddress)
}

func (g GRPCCheck) validate(r *report, at string) {
	switch {
	case g.Socket == "" && !r.invalid[at+".socket"]:
		r.require(at+".address", g.Address, "127.0.0.1:50051, or give socket", checkAddress)
	case g.Address != "":
		r.add(at+".socket", "cannot be used with address; keep one of the two")
	default:
		r.check(at+".socket", checkSocket(g.Socket))
	}
	if !r.invalid[at+".tls"] {
		validateTrust(r, at, g.Trust(), g.TLS, "tls: true")
	}
}

func (d DNSCheck) validate(r *report, at string) {
	r.require(at+".name", d.Name, "kubernetes.default.svc.cluster.local", func(name string) error {
		if _, err := netip.ParseAddr(name); err == nil || !isHostName(name) {
			return fmt.Errorf("%s is not a DNS name; write one such as kubernetes.default.svc.cluster.local", quote(name))
		}
		return nil
	})
	r.optional(at+".server", d.Server, func(server string) error {
		if address, err := netip.ParseAddrPort(d.Address()); err != nil || address.Port() == 0 {
			return fmt.Errorf(`%s is not an IP address with an optional port; write one such as 10.96.0.10 or "[fd00::a]:5353"`, quote(server))
		}
		return nil
	})
}

func (f FileCheck) validate(r *report, at string) {
	r.require(at+".path", f.Path, "/etc/cni/net.d/*.conflist", checkGlob)
}

func checkGlob(pattern string) error {
	// A glob is matched one element at a time, so a [ must close within its own.
	for element := range strings.SplitSeq(pattern, "/") {
		if _, err := path.Match(element, ""); err != nil {
			return fmt.Errorf(`%s is not a glob; close each [, or put \ before it`, quote(pattern))
		}
	}
	if strings.Contains(pattern, "**") {
		return fmt.Errorf("%s has **, which does not cross directories here; write one * for each level", quote(pattern))
	}
	return checkPath(pattern)
}

func (d DiskCheck) validate(r *report, at string) {
	r.require(at+".path", d.Path, "/var/lib/containerd", checkPath)
	if n := d.MinFree.Amount; n > 0 && n <= 100 {
		r.add(at+".minFree", "%d is a number of bytes; did you mean %[1]d%% or %[1]dGi?", int64(n))
	}
}

func (c CSICheck) validate(r *report, at string) {
	r.require(at+".socket", c.Socket, "/var/lib/kubelet/plugins/ebs.csi.aws.com/csi.sock", checkSocket)
	r.optional(at+".driver", c.Driver, func(driver string) error {
		if len(driver) > 63 || len(content.IsDNS1123Subdomain(strings.ToLower(driver))) > 0 {
			return fmt.Errorf("%s is not a CSI driver's name; write it as kubectl get csidrivers does, such as ebs.csi.aws.com", quote(driver))
		}
		return nil
	})
	if c.VolumeLimit && c.Driver == "" && !r.invalid[at+".driver"] {
		r.add(at+".volumeLimit", "needs the driver's name; add driver")
	}
}

func (c ResourceCheck) validate(r *report, at string) {
	r.require(at+".name", c.Name, "nvidia.com/gpu", func(name string) error {
		if len(content.IsLabelKey(name)) > 0 {
			return fmt.Errorf("%s is not a resource's name; write one such as nvidia.com/gpu", quote(name))
		}
		return nil
	})
	if c.Min == 0 {
		r.add(at+".min", "0 would always pass; use 1 or more")
	}
}

func (n NodeConditionCheck) validate(r *report, at string) {
	r.require(at+".type", n.Type, "KernelDeadlock", checkConditionType)
}

func (d DaemonSetCheck) validate(r *report, at string) {
	r.require(at+".name", d.Name, "kube-system/cilium", func(key string) error {
		if !isNamespacedName(key) {
			return fmt.Errorf("%s is not namespace/name in lower case; write it as kube-system/cilium", quote(key))
		}
		return nil
	})
}

func (e ExecCheck) validate(r *report, at string) {
	const example = "[/usr/local/bin/site-check, --quick]"
	r.check(at+".exitCodes", checkChoice(e.ExitCodes))
	at += ".command"
	if len(e.Command) == 0 {
		r.add(at, "is missing; write a program and its arguments, as in %s", example)
		return
	}
	validateArgv(r, at, e.Command, example)
	if program := e.Command[0]; strings.Contains(program, "/") {
		r.check(item(at, 0), checkPath(program))
	}
}

func checkPath(p string) error {
	const maxPath = 4095
	switch {
	case !path.IsAbs(p):
		return fmt.Errorf("%s is not an absolute path; start it with /", quote(p))
	case len(p) > maxPath || strings.ContainsAny(p, "\x00\n"):
		return fmt.Errorf("%s is not a path; write one line of at most %d bytes", quote(p), maxPath)
	}
	return nil
}

func checkSocket(p string) error {
	const maxSocket = 107 // sun_path in sockaddr_un holds 108 bytes, with the final NUL.
	if rest, ok := strings.CutPrefix(p, "unix://"); ok && path.IsAbs(rest) {
		return fmt.Errorf("%s is a URL, not a path; did you mean %s?", quote(p), quote(rest))
	}
	if len(p) > maxSocket {
		return fmt.Errorf("%s is longer than the %d bytes that a socket's path may have; name a symbolic link to it", quote(p), maxSocket)
	}
	return checkPath(p)
}

func checkAddress(address string) error {
	if host, port, err := net.SplitHostPort(address); err != nil || checkHost(host) != nil || !isPort(port) {
		return fmt.Errorf(`%s is not host:port; write it as 127.0.0.1:5432 or "[::1]:5432"`, quote(address))
	}
	return nil
}

func checkHost(host string) error {
	if _, err := netip.ParseAddr(host); err != nil && !isHostName(host) {
		return fmt.Errorf("%s is not a host's name or IP address; write it with no scheme or port", quote(host))
	}
	return nil
}

func isHostName(name string) bool {
	name = strings.TrimSuffix(name, ".")
	return len(name) <= 253 && regexp.MustCompile(`^[\w-]{1,63}(\.[\w-]{1,63})*$`).MatchString(name)
}

func isPort(text string) bool {
	port, _ := strconv.Atoi(text)
	return plainNumber.MatchString(text) && port <= 65535
}
