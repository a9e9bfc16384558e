package userdata

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"io"
	"maps"
	"math/rand/v2"
	"mime/multipart"
	"net/mail"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	ignition "github.com/coreos/ignition/v2/config/v3_3"
	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"go.yaml.in/yaml/v3"
)

var someBinaries = []Binary{{URL: "https://files.example/nodeinit?a=${b}&c=%{d}&e={{f}}", SHA256: strings.Repeat("0", 64)}}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// render also passes the result through the parser of Terraform's and OpenTofu's templatefile.
func render(t *testing.T, o Options) []byte {
	t.Helper()
	data, err := Render(o)
	must(t, err)
	template, problems := hclsyntax.ParseTemplate(data, "user-data", hcl.InitialPos)
	value, more := template.Value(nil)
	if len(problems)+len(more) > 0 || value.AsString() != string(data) || templateStart.Match(data) || len(data) > MaxSize {
		t.Fatalf("a template changes it, or it is too large: %v %v\n%s", problems, more, data)
	}
	return data
}

// configOf returns the config that a node would get.
func configOf(t *testing.T, format Format, data []byte) string {
	t.Helper()
	var text, encoding string
	switch format {
	case CloudConfig:
		var document struct {
			Files []struct{ Encoding, Content string } `yaml:"write_files"`
		}
		must(t, yaml.Unmarshal(data, &document))
		text, encoding = document.Files[0].Content, document.Files[0].Encoding
	case Ignition:
		document, report, err := ignition.Parse(data)
		if err != nil || len(report.Entries) > 0 {
			t.Fatalf("Ignition says %v: %s", err, report)
		}
		contents := document.Storage.Files[0].Contents
		if text, encoding = strings.TrimPrefix(*contents.Source, "data:;base64,"), "b64"; contents.Compression != nil {
			encoding = "gz+b64"
		}
	case MIME:
		message, err := mail.ReadMessage(bytes.NewReader(data))
		must(t, err)
		part, err := multipart.NewReader(message.Body, "nodeinit").NextPart()
		must(t, err)
		data, err = io.ReadAll(part)
		must(t, err)
		fallthrough
	case Shell:
		root := t.TempDir()
		runBelow(t, root, string(data))
		written, err := os.ReadFile(filepath.Join(root, "etc/nodeinit/config.yaml"))
		must(t, err)
		return string(written)
	}
	var r io.Reader = strings.NewReader(text)
	var err error
	if encoding != "" {
		r = base64.NewDecoder(base64.StdEncoding, r)
	}
	if encoding == "gz+b64" {
		r, err = gzip.NewReader(r)
		must(t, err)
	}
	decoded, err := io.ReadAll(r)
	must(t, err)
	return string(decoded)
}

// runBelow runs a script under set -e, with its paths moved below root and with programs that do nothing in place of the node's.
func runBelow(t *testing.T, root, script string) string {
	t.Helper()
	for _, dir := range []string{"bin", "run/systemd/system", "var/lib/cloud/instance"} {
		must(t, os.MkdirAll(filepath.Join(root, dir), 0o755))
	}
	for _, name := range []string{"nodeinit", "systemctl"} {
		must(t, os.WriteFile(filepath.Join(root, "bin", name), []byte("#!/bin/sh\n"), 0o755))
	}
	// sleep only adds up its seconds. At 30 it ends its caller, as timeout would have.
	const sleep = "#!/bin/sh\nseq \"$1\" >>\"$0.log\"\n[ \"$(wc -l <\"$0.log\")\" -lt 30 ] || kill $PPID\n"
	must(t, os.WriteFile(filepath.Join(root, "bin/sleep"), []byte(sleep), 0o755))
	script = strings.NewReplacer("/etc/nodeinit", root+"/etc/nodeinit", "/run/", root+"/run/", "/var/lib/cloud", root+"/var/lib/cloud").Replace(script)
	cmd := exec.CommandContext(t.Context(), "sh", "-eu")
	cmd.Stdin, cmd.Env = strings.NewReader(script), []string{"PATH=" + root + "/bin:" + os.Getenv("PATH")}
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s\n%s", err, out, script)
	}
	return string(out)
}

func TestTheConfigComesThroughUnchanged(t *testing.T) {
	for name, c := range map[string]struct {
		config   string
		readable bool
	}{
		"plain":                    {"a: {b: 1}\n", true},
		"no last line end":         {"a: 1", true},
		"blank lines at both ends": {"\n\na: 1\n\n\n", true},
		"indented":                 {"  a: 1\n  b: 2\n", true},
		"tabs and trailing spaces": {"\t# x\na:\t1  \n   \n ", true},
		"shell":                    {"a: '$(false)' \"`false`\" \\n %s\nEND\n", true},
		"documents":                {"---\na: 1\n...\n", true},
		"Terraform":                {"a: ${b} %{ if c } $${d}\n", false},
		"Jinja":                    {"## template: jinja\na: {{ v1.region }} {% if %} {# b\n", false},
		"boundaries":               {"a: 1\n--nodeinit\n--nodeinit--\n--//\n", false},
		"not ASCII":                {"a: cafe\u0301 節点 \U0001f680\n", false},
		"BOM and CRLF":             {"\ufeffa: 1\r\n", false},
		"UTF-16":                   {"\xff\xfea\x00\n\x00", false},
		"long":                     {strings.Repeat("a: comment\n", 2000), false},
	} {
		for format := range formats {
			data := render(t, Options{Format: format, Config: []byte(c.config)})
			if got := configOf(t, format, data); got != c.config || format != Ignition && bytes.Contains(data, []byte("a:")) != c.readable {
				t.Errorf("%s, as %s: got %q from:\n%s", name, format, got, data)
			}
		}
	}
}

func TestAnyTextComesThroughUnchanged(t *testing.T) {
	pieces := []string{"\n", "\n", "\n", " ", "  ", "\t", "a", "#", ": ", "- ", "---", "...", "|", `"`, "'", `\`, "--nodeinit", "é", "\r", "$", "%", "{", "}"}
	random := rand.New(rand.NewPCG(1, 2))
	for i := range 1000 {
		var text string
		for range 1 + random.IntN(8) {
			text += pieces[random.IntN(len(pieces))]
		}
		// A shell takes longer.
		format := CloudConfig
		if i%10 == 0 {
			format = slices.Sorted(maps.Keys(formats))[i/10%len(formats)]
		}
		if got := configOf(t, format, render(t, Options{Format: format, Config: []byte(text)})); got != text {
			t.Fatalf("as %s, got %q, want %q", format, got, text)
		}
	}
}

func TestTheLimit(t *testing.T) {
	noise := make([]byte, MaxSize)
	_, err := rand.NewChaCha8([32]byte{}).Read(noise)
	must(t, err)
	long := Binary{URL: someBinaries[0].URL + strings.Repeat("x", MaxSize), SHA256: someBinaries[0].SHA256}
	for format := range formats {
		render(t, Options{Format: format, Config: noise[:10<<10], Binaries: someBinaries})
		for want, o := range map[string]Options{"shorten the config": {Config: noise}, "shorter URL": {Binaries: []Binary{long}}} {
			o.Format = format
			if _, err := Render(o); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%s: got %v, want %q", format, err, want)
			}
		}
	}
}

func TestAJoinCanBeAppended(t *testing.T) {
	var document struct{ Runcmd []string }
	must(t, yaml.Unmarshal(append(render(t, Options{Format: CloudConfig, Config: []byte("a: 1\n\n")}), "  - join\n"...), &document))
	if want := []string{"nodeinit install --start --require-config --config /etc/nodeinit/config.yaml\n", "join"}; !slices.Equal(document.Runcmd, want) {
		t.Errorf("got %q", document.Runcmd)
	}
}
