package systemd

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const (
	etc = "/etc/systemd/system/"
	run = "/run/systemd/system/"
	lib = "/usr/lib/systemd/system/"
)

// files maps paths to contents. A content of "-> target" is a symbolic link.
type files map[string]string

func newRoot(t *testing.T, contents files) string {
	t.Helper()
	root := t.TempDir()
	for path, content := range contents {
		name := filepath.Join(root, path)
		must(t, os.MkdirAll(filepath.Dir(name), 0o755))
		if target, ok := strings.CutPrefix(content, "-> "); ok {
			must(t, os.Symlink(target, name))
		} else {
			must(t, os.WriteFile(name, []byte(content), 0o644))
		}
	}
	return root
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got error %v, want one with %q", err, text)
	}
}

func section(lines ...string) string { return "[Service]\n" + strings.Join(lines, "\n") + "\n" }

// starts is a unit or drop-in that runs kubelet with args.
func starts(args string) string { return section("ExecStart=", "ExecStart=/bin/kubelet "+args) }

func command(root, unit string) ([]string, error) {
	u, err := ReadUnit(root, unit)
	if err != nil {
		return nil, err
	}
	return u.Command()
}

func TestReadUnitPrecedence(t *testing.T) {
	const k = "kubelet.service"
	win, lose := starts("wins"), starts("loses")
	for _, tt := range []struct {
		name, unit string
		files      files
	}{
		{"etc over run over lib", k, files{etc + k: win, run + k: lose, lib + k: lose}},
		{"transient over etc", k, files{"/run/systemd/transient/" + k: win, etc + k: lose}},
		{"the file name orders drop-ins", k, files{lib + k: lose, etc + k + ".d/10.conf": lose, lib + k + ".d/20.conf": win}},
		{"the directory breaks a tie", k, files{lib + k: lose, etc + k + ".d/a.conf": win, lib + k + ".d/a.conf": lose}},
		{"a masked drop-in", k, files{lib + k: win, etc + k + ".d/a.conf": "-> /dev/null", lib + k + ".d/a.conf": lose}},
		{"files that are no drop-ins", k, files{lib + k: win, etc + k + ".d/.a.conf": lose, etc + k + ".d/a.conf~": lose, etc + k + ".d/b.conf": "-> /gone", run + k + ".d": "a file"}},
		{"service.d applies", k, files{lib + k: lose, lib + "service.d/a.conf": win}},
		{"service.d loses every tie", k, files{lib + k: lose, etc + "service.d/a.conf": lose, lib + k + ".d/a.conf": win}},
		{"the longer prefix", "a-b-c.service", files{lib + "a-b-c.service": lose, lib + "a-.service.d/x.conf": lose, lib + "a-b-.service.d/x.conf": win}},
		{"a template", "kubelet@wins.service", files{lib + "kubelet@.service": lose, etc + "kubelet@.service.d/a.conf": starts("%i")}},
		{"an absolute link stays below root", k, files{etc + k: "-> /opt/unit", "/opt/unit": win}},
		{"a linked directory", k, files{lib + k: lose, etc + k + ".d": "-> /opt/d", "/opt/d/a.conf": win}},
		{"an alias", k, files{etc + k: "-> " + lib + "real.service", lib + "real.service": lose, etc + "real.service.d/a.conf": win}},
		{"merged usr", k, files{"/lib": "-> usr/lib", lib + k: win}},
		{"another generator's drop-in", k, files{lib + k: lose, "/run/systemd/generator/" + k + ".d/a.conf": win}},
		{"another section", k, files{lib + k: win + "[X-Other]\nExecStart=/bin/false"}},
	} {
		t.Run(tt.name, func(t *testing.T) {
			got, err := command(newRoot(t, tt.files), tt.unit)
			if err != nil || !slices.Equal(got, []string{"/bin/kubelet", "wins"}) {
				t.Errorf("got %q, %v", got, err)
			}
		})
	}
}

func TestReadUnitErrors(t *testing.T) {
	root := newRoot(t, files{
		etc + "masked.service": "-> /dev/null", lib + "masked.service": starts(""), etc + "empty.service": "",
		etc + "orphan.service.d/a.conf": starts(""), etc + "early.service": starts("") + "EnvironmentFile=/etc/later",
		etc + "loop.service": "-> loop.service", etc + "huge.service": strings.Repeat("#", maxFileSize+1),
		etc + "exotic.service": starts("%b"),
	})
	for unit, want := range map[string]error{
		"masked.service": ErrMasked, "empty.service": ErrMasked, "orphan.service": fs.ErrNotExist,
		"early.service": fs.ErrNotExist, "exotic.service": errors.ErrUnsupported,
	} {
		if _, err := command(root, unit); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", unit, err, want)
		}
	}
	for unit, want := range map[string]string{"loop.service": "too many links", "huge.service": "1 MiB", "../a.service": "such as", "kubelet": "such as"} {
		_, err := ReadUnit(root, unit)
		wantError(t, err, want)
	}
}

type vendor struct {
	files files
	want  []string
}

// vendors are units in the manner of each distribution, and what they start.
func vendors() map[string]vendor {
	const k = "kubelet.service"
	return map[string]vendor{
		"kubeadm": {files{
			lib + k: starts(""),
			lib + k + ".d/10-kubeadm.conf": starts("$CONFIG $JOINED $EXTRA") + section(
				"EnvironmentFile=-/var/lib/kubelet/flags.env", "EnvironmentFile=-/etc/default/kubelet", "EnvironmentFile=-/absent",
				`Environment="CONFIG=--config=/c.yaml --v=2" EXTRA=--erased-by-the-file`),
			"/var/lib/kubelet/flags.env": `JOINED="--node-ip=10.0.0.1"`, "/etc/default/kubelet": "EXTRA=",
		}, []string{"/bin/kubelet", "--config=/c.yaml", "--v=2", "--node-ip=10.0.0.1"}},
		"nodeadm": {files{
			etc + k: starts("$ARGS") + "EnvironmentFile=/etc/eks/env", "/etc/eks/env": "ARGS=--config=/c.json --node-labels=\"a=b\"\n",
		}, []string{"/bin/kubelet", "--config=/c.json", "--node-labels=a=b"}},
		"kops": {files{
			lib + k: starts(`"$DAEMON_ARGS"`) + "User=root\nEnvironmentFile=/etc/sysconfig/kubelet", "/etc/sysconfig/kubelet": `DAEMON_ARGS="--a --b=c"`,
		}, []string{"/bin/kubelet", "--a", "--b=c"}},
		"aks": {files{
			etc + k:      "\ufeff[Service]\r\nEnvironmentFile=/etc/k.d/*\r\nExecStart=/opt/kubelet \\\r\n  --node-labels=\"${LABELS}\" \\\r\n# --v=9 \\\r\n  $FLAGS\r\n",
			"/etc/k.d/1": "LABELS=a=b\nFLAGS=--old", "/etc/k.d/2": "FLAGS=--eviction-hard=nodefs.available<5%",
		}, []string{"/opt/kubelet", "--node-labels=a=b", "--eviction-hard=nodefs.available<5%"}},
		"prefixes": {files{
			etc + k: section(`ExecStart="-@+/opt/my bin/kubelet" name --id=%N --evict=5%,x=1%% $GONE \; ;`, "Environment=GONE=1", "UnsetEnvironment=GONE"),
		}, []string{"/opt/my bin/kubelet", "--id=kubelet", "--evict=5%,x=1%", ";"}},
		"no-expansion": {files{
			etc + k: section("ExecStart=:/bin/kubelet $A --b=${A}", "Environment=A=1"),
		}, []string{"/bin/kubelet", "$A", "--b=${A}"}},
		"wrapped": {files{
			etc + k: section(`ExecStart=/usr/bin/nice -n 1 -- kubelet --dir=x\ `, "User=kube", "TimeoutStartSec=15"),
		}, []string{"/usr/bin/nice", "-n", "1", "--", "kubelet", `--dir=x\`}},
	}
}

func TestCommand(t *testing.T) {
	for name, vendor := range vendors() {
		if got, err := command(newRoot(t, vendor.files), "kubelet.service"); err != nil || !slices.Equal(got, vendor.want) {
			t.Errorf("%s: got %q, %v; want %q", name, got, err, vendor.want)
		}
	}
}
