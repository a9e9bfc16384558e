package config

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

const everyCheck = head + `drain: {timeout: 5m}
metrics: {textfile: /m/nodeinit.prom, listen: ":9477"}
checks:
- {name: a, systemd: {unit: 'mnt-my\x2ddata.mount'}}
- name: b
  http: {url: "https://[::1]:8404/z", status: [200-204, 401], body: ^ok, headers: {X-A: "1"}, caFile: /ca, serverName: s, socket: /s}
  condition: BHealthy
  whenFailing: drain
  interval: 1s
  timeout: 2s
  failureThreshold: 5
  successThreshold: 2
  optional: true
  beforePull: true
  nodeSelector: {example.com/pool: gpu, spot: true}
- {name: c, tcp: {address: "db:5432"}}
- {name: d, grpc: {socket: /s, service: x, tls: true, insecureSkipVerify: true}}
- {name: e, dns: {name: a.example., server: "fd00::a"}}
- {name: f, file: {path: /etc/*.conf}}
- {name: g, disk: {path: /d, mounted: true, minFree: 1.5Gi, minFreeInodes: 2.5%}}
- {name: h, csi: {socket: /s, driver: ebs.csi.aws.com, volumeLimit: true}}
- {name: i, resource: {name: nvidia.com/gpu}}
- {name: j, nodeCondition: {type: KernelDeadlock, status: false}}
- {name: k, daemonSet: {name: kube-system/cilium}}
- {name: l, exec: {command: [test, -e, /a b]}}
- {name: m, http: {url: "http://a", status: 204}}
`

func TestEveryKindOfCheck(t *testing.T) {
	want := []Check{
		{Systemd: &SystemdCheck{`mnt-my\x2ddata.mount`}},
		{
			HTTP: &HTTPCheck{
				URL: "https://[::1]:8404/z", Status: Statuses{{200, 204}, {401, 401}}, Body: "^ok", Headers: Headers{"X-A": "1"},
				CAFile: "/ca", ServerName: "s", Socket: "/s",
			},
			Condition: "BHealthy", WhenFailing: DrainNode, Interval: time.Second, Timeout: 2 * time.Second, FailureThreshold: 5, SuccessThreshold: 2,
			Optional: true, BeforePull: true, NodeSelector: map[string]string{"example.com/pool": "gpu", "spot": "true"},
		},
		{TCP: &TCPCheck{"db:5432"}},
		{GRPC: &GRPCCheck{Socket: "/s", Service: "x", TLS: true, InsecureSkipVerify: true}},
		{DNS: &DNSCheck{"a.example.", "fd00::a"}},
		{File: &FileCheck{Path: "/etc/*.conf"}},
		{Disk: &DiskCheck{Path: "/d", Mounted: true, MinFree: Minimum{Amount: 3 << 29}, MinFreeInodes: Minimum{Percent: 2.5}, Write: true}},
		{CSI: &CSICheck{"/s", "ebs.csi.aws.com", true}},
		{Resource: &ResourceCheck{"nvidia.com/gpu", 1}},
		{NodeCondition: &NodeConditionCheck{"KernelDeadlock", "False"}},
		{DaemonSet: &DaemonSetCheck{"kube-system/cilium"}},
		{Exec: &ExecCheck{[]string{"test", "-e", "/a b"}, ProbeExitCodes}},
		{HTTP: &HTTPCheck{URL: "http://a", Status: Statuses{{204, 204}}}},
	}
	for i := range want {
		c := &want[i]
		if c.Name = string(rune('a' + i)); c.WhenFailing == "" {
			c.WhenFailing, c.Interval, c.Timeout, c.FailureThreshold, c.SuccessThreshold = Report, 10*time.Second, 3*time.Second, 3, 1
		}
	}
	got := mustParse(t, everyCheck).Checks
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatal(diff)
	}
	var needCluster string
	for _, c := range got {
		if c.NeedsCluster() {
			needCluster += c.Name
		}
	}
	if needCluster != "hijk" {
		t.Errorf("the checks that need a cluster are %s, want hijk", needCluster)
	}
	if address := got[4].DNS.Address(); address != "[fd00::a]:53" {
		t.Errorf("the DNS server is %s", address)
	}
}

func wantOneProblem(t *testing.T, text, key, says string) {
	t.Helper()
	t.Run(text[:min(len(text), 100)], func(t *testing.T) {
		got := problemsOf(t, head+text)
		if len(got) != 1 || got[0].Line != 3 || got[0].Key != key || !strings.Contains(got[0].Message, says) {
			t.Errorf("got %+v, want only line 3, key %q, saying %q", got, key, says)
		}
		if strings.Contains(fmt.Sprint(got), "s3cret") {
			t.Errorf("a secret is repeated: %+v", got)
		}
	})
}

func TestMistakesInACheck(t *testing.T) {
	const file, web = "file: {path: /a}, ", "http: {url: 'http://a', "
	for _, tc := range []struct{ keys, key, says string }{
		{"", "", "has no kind"},
		{file + "tcp: {address: 'a:1'}", "", "2 kinds (tcp, file)"},
		{file + "condition: ready", ".condition", "belongs to Kubernetes"},
		{file + "condition: NodeinitReady", ".condition", "nodeinit's own"},
		{file + "condition: a b", ".condition", "not a condition's type"},
		{file + "whenFailing: cordon", ".whenFailing", "report, taint or drain"},
		{file + "interval: 1ms", ".interval", "at least 100ms"},
		{file + "timeout: 0s", ".timeout", "longer than zero"},
		{file + "timeout: -1s", ".timeout", "longer than zero"},
		{file + "failureThreshold: 0", ".failureThreshold", "above zero"},
		{file + "successThreshold: 1001", ".successThreshold", "1 to 1000"},
		{file + "nodeSelector: {pool: a b}", ".nodeSelector.pool", "not a label's value"},
		{file + "nodeSelector: {-a: b}", ".nodeSelector.-a", "not a label's key"},
		{"csi: {socket: /s}, beforePull: true", ".beforePull", "remove beforePull"},
		{"resource: {name: a/b}, beforePull: true", ".beforePull", "remove beforePull"},
		{"systemd: {}", ".systemd.unit", "is missing"},
		{"systemd: haproxy.service", ".systemd", "unit"},
		{"systemd: {unit: haproxy}", ".systemd.unit", `did you mean "haproxy.service"?`},
		{"systemd: {unit: /etc/a.service}", ".systemd.unit", "no path"},
		{"systemd: {unit: nodeinit.service}", ".systemd.unit", "itself"},
		{"http: {url: 'u:s3cret@a/healthz'}", ".http.url", "not an http or https URL"},
		{"http: {url: 'http://a:70000/?s3cret'}", ".http.url", "out of range"},
		{web + "status: [200, 99]}", ".http.status[1]", "200 to 599"},
		{web + "status: [299-200]}", ".http.status[0]", "200 to 599"},
		{web + "body: '('}", ".http.body", "not a regular expression"},
		{web + "headers: {'Token:s3cret'}}", ".http.headers", "Name: "},
		{web + "headers: !s3cret }", ".http.headers", "Name: "},
		{web + "headers: {A: !s3cret }}", ".http.headers", "Name: "},
		{web + "header: {A: s3cret}}", ".http.header", `did you mean "headers"?`},
		{web + "headers: 'Token: s3cret'}", ".http.headers", "Name: "},
		{web + "headers: ['Token: s3cret']}", ".http.headers", "Name: "},
		{web + `headers: {A: "s3cret\n"}}`, ".http.headers.A", "line break"},
		{web + "headers: {A: b, a: s3cret}}", ".http.headers.a", "set twice"},
		{web + "caFile: /ca}", ".http", "an https URL"},
		{"http: {url: 'https://a', caFile: /ca, insecureSkipVerify: true}", ".http.insecureSkipVerify", "caFile unused"},
		{"tcp: {address: 5432}", ".tcp.address", "host:port"},
		{"tcp: {address: 'a:0'}", ".tcp.address", "host:port"},
		{"grpc: {}", ".grpc.address", "or give socket"},
		{"grpc: {address: 'a:1', socket: /s}", ".grpc.socket", "keep one"},
		{"grpc: {socket: /s, serverName: a}", ".grpc", "tls: true"},
		{"dns: {name: 127.0.0.1}", ".dns.name", "not a DNS name"},
		{"dns: {name: a, server: dns.example}", ".dns.server", "not an IP address"},
		{"file: {path: a}", ".file.path", "absolute"},
		{"file: {path: '/a[/]'}", ".file.path", "not a glob"},
		{"file: {path: '/*a['}", ".file.path", "not a glob"},
		{"file: {path: /**/a}", ".file.path", "one * for each level"},
		{"disk: {path: /d, minFree: 10}", ".disk.minFree", "did you mean 10% or 10Gi?"},
		{"disk: {path: /d, minFree: 500m}", ".disk.minFree", "not a quantity"},
		{"disk: {path: /d, minFreeInodes: 100%}", ".disk.minFreeInodes", "below 100"},
		{"csi: {socket: 'unix:///s'}", ".csi.socket", `did you mean "/s"?`},
		{"csi: {socket: /" + strings.Repeat("s", 107) + "}", ".csi.socket", "107 bytes"},
		{"csi: {socket: /s, driver: a/b}", ".csi.driver", "not a CSI driver's name"},
		{"csi: {socket: /s, volumeLimit: true}", ".csi.volumeLimit", "add driver"},
		{"resource: {name: a b}", ".resource.name", "not a resource's name"},
		{"resource: {name: a/b, min: 0}", ".resource.min", "always pass"},
		{"nodeCondition: {type: NodeinitReady}", ".nodeCondition.type", "nodeinit's own"},
		{"nodeCondition: {type: A, status: fine}", ".nodeCondition.status", "True, False or Unknown"},
		{"nodeCondition: {type: A}, condition: A", ".condition", "would overwrite"},
		{"daemonSet: {name: cilium}", ".daemonSet.name", "namespace/name"},
		{"exec: {command: []}", ".exec.command", "is missing"},
		{"exec: {command: [test -e /a]}", ".exec.command[0]", "not split by a shell"},
		{"exec: {command: [./a]}", ".exec.command[0]", "absolute"},
	} {
		wantOneProblem(t, "checks: [{name: c, "+tc.keys+"}]", "checks[0]"+tc.key, tc.says)
	}
}

func TestMistakesAroundChecks(t *testing.T) {
	const file = "file: {path: /a}"
	for _, tc := range []struct{ text, key, says string }{
		{"checks: [haproxy]", "checks[0]", "name"},
		{"checks: [{" + file + "}]", "checks[0].name", "is missing"},
		{"checks: [{name: a b, " + file + "}]", "checks[0].name", "not a check's name"},
		{"checks: [&a {name: a, " + file + "}, *a]", "checks[1].name", "already the name of checks[0]"},
		{"checks: [&a {name: a, condition: A, " + file + "}, {<<: *a, name: b}]", "checks[1].condition", "already set by checks[0]"},
		{"checks: [&a {name: a, " + file + "}" + strings.Repeat(", *a", maxChecks) + "]", "checks", "at most 100"},
		{"drain: {timeout: 0s}", "drain.timeout", "longer than zero"},
		{"metrics: {textfile: /m/nodeinit}", "metrics.textfile", ".prom"},
		{"metrics: {textfile: a.prom}", "metrics.textfile", "absolute"},
		{"metrics: {listen: 9477}", "metrics.listen", "host:port"},
	} {
		wantOneProblem(t, tc.text, tc.key, tc.says)
	}
}

func TestSelects(t *testing.T) {
	c := Check{NodeSelector: map[string]string{"pool": "gpu", "spot": ""}}
	for _, tc := range []struct {
		labels map[string]string
		want   bool
	}{
		{map[string]string{"pool": "gpu", "spot": "", "zone": "a"}, true},
		{map[string]string{"pool": "cpu", "spot": ""}, false},
		{map[string]string{"pool": "gpu"}, false},
		{nil, false},
	} {
		if c.Selects(tc.labels) != tc.want || !(Check{}).Selects(tc.labels) {
			t.Errorf("%v: want %t, and true with no selector", tc.labels, tc.want)
		}
	}
}
