package userdata

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"errors"
	"io"
	"math/rand/v2"
	"mime"
	"mime/multipart"
	"net/mail"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

var someBinary = Binary{URL: "https://files.example/nodeinit", SHA256: strings.Repeat("0", 64)}

type cloudConfig struct {
	MergeHow string        `yaml:"merge_how"`
	Files    []writtenFile `yaml:"write_files"`
	Commands [][]string    `yaml:"runcmd"`
}

type writtenFile struct{ Path, Permissions, Encoding, Content string }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// parts splits a multipart document as nodeadm does, by media type.
func parts(t *testing.T, data []byte) map[string][]byte {
	t.Helper()
	message, err := mail.ReadMessage(bytes.NewReader(data))
	must(t, err)
	_, params, err := mime.ParseMediaType(message.Header.Get("Content-Type"))
	must(t, err)
	found := map[string][]byte{}
	for reader := multipart.NewReader(message.Body, params["boundary"]); ; {
		part, err := reader.NextPart()
		if errors.Is(err, io.EOF) {
			return found
		}
		must(t, err)
		kind, _, _ := strings.Cut(part.Header.Get("Content-Type"), ";")
		found[kind], err = io.ReadAll(part)
		must(t, err)
	}
}

func parse(t *testing.T, data []byte) (c cloudConfig) {
	t.Helper()
	if len(data) > MaxSize {
		t.Fatalf("the user data has %d bytes", len(data))
	}
	if bytes.HasPrefix(data, []byte("MIME-Version:")) {
		if !isASCII(string(data)) {
			t.Fatalf("not ASCII: %q", data)
		}
		data = parts(t, data)["text/cloud-config"]
	}
	if !bytes.HasPrefix(data, []byte("#cloud-config\n")) {
		t.Fatalf("no header: %q", data)
	}
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	decoder.KnownFields(true)
	if err := decoder.Decode(&c); err != nil {
		t.Fatalf("%v in %q", err, data)
	}
	return c
}

func render(t *testing.T, o Options) cloudConfig {
	t.Helper()
	data, err := Render(o)
	must(t, err)
	return parse(t, data)
}

func (f writtenFile) onDisk(t *testing.T) string {
	t.Helper()
	var r io.Reader = strings.NewReader(f.Content)
	var err error
	if f.Encoding != "" {
		r = base64.NewDecoder(base64.StdEncoding, r)
	}
	if f.Encoding == "gz+b64" {
		r, err = gzip.NewReader(r)
		must(t, err)
	}
	data, err := io.ReadAll(r)
	must(t, err)
	return string(data)
}

func TestTheConfigComesThroughUnchanged(t *testing.T) {
	for _, c := range []struct{ name, config, plain, mime string }{
		{"plain", "a: 1\n", "", ""},
		{"no last line end", "a: 1", "", ""},
		{"blank lines at both ends", "\n\na: 1\n\n\n", "", ""},
		{"indented", "  a: 1\n  b: 2\n", "", ""},
		{"tabs and trailing spaces", "\t# x\na:\t1  \n   \n ", "", ""},
		{"jinja", "## template: jinja\n# {{ v1.region }} {% if %}\n", "", ""},
		{"documents and boundaries", "---\n--nodeinit\n--nodeinit--\n...\n", "", ""},
		{"a mail header", "# MIME-Version: 1.0\n", "", ""},
		{"not ASCII", "# café 節点\n", "", "b64"},
		{"a mail header and not ASCII", "# Mime-Version: café\n", "b64", "b64"},
		{"BOM", "\ufeffa: 1\n", "b64", "b64"},
		{"CRLF", "a: 1\r\n", "b64", "b64"},
		{"UTF-16", "\xff\xfea\x00\n\x00", "b64", "b64"},
		{"Latin-1", "# caf\xe9\n", "b64", "b64"},
		{"NEL", "# a\u0085b\n", "b64", "b64"},
		{"line separator", "# a\u2028b\n", "b64", "b64"},
		{"emoji", "# \U0001f680\n", "b64", "b64"},
		{"long", strings.Repeat("# comment\n", 1100), "gz+b64", "gz+b64"},
		{"long with CRLF", strings.Repeat("# comment\r\n", 1200), "gz+b64", "gz+b64"},
	} {
		for asMIME, encoding := range map[bool]string{false: c.plain, true: c.mime} {
			file := render(t, Options{Config: []byte(c.config), MIME: asMIME}).Files[0]
			if got := file.onDisk(t); got != c.config || file.Encoding != encoding {
				t.Errorf("%s, MIME %t: got %q as %q, want it as %q", c.name, asMIME, got, file.Encoding, encoding)
			}
		}
	}
}

func TestAnyTextComesThroughUnchanged(t *testing.T) {
	pieces := []string{"\n", "\n", "\n", " ", "  ", "\t", "a", "#", ": ", "- ", "---", "...", "|", `"`, `\`, "--nodeinit", "é", "\r"}
	random := rand.New(rand.NewPCG(1, 2))
	for i := range 5000 {
		var text string
		for range 1 + random.IntN(8) {
			text += pieces[random.IntN(len(pieces))]
		}
		if got := render(t, Options{Config: []byte(text), MIME: i%2 == 0}).Files[0].onDisk(t); got != text {
			t.Fatalf("got %q, want %q", got, text)
		}
	}
}

func TestTheLimit(t *testing.T) {
	line := func(size int) Options {
		return Options{Config: bytes.Repeat([]byte("#"), size), Binary: &someBinary, MIME: true}
	}
	least, err := Render(line(1))
	must(t, err)
	room := 1 + MaxSize - len(least)
	for size, want := range map[int]string{room: "", room + 1: "gz+b64"} {
		if got := render(t, line(size)).Files[0].Encoding; got != want {
			t.Errorf("%d bytes are encoded as %q, want %q", size, got, want)
		}
	}

	noise := make([]byte, MaxSize)
	_, err = rand.NewChaCha8([32]byte{}).Read(noise)
	must(t, err)
	for want, o := range map[string]Options{
		"shorten the config": {Config: noise},
		"shorter URL":        {Binary: &Binary{URL: someBinary.URL + strings.Repeat("x", MaxSize), SHA256: someBinary.SHA256}},
	} {
		if _, err := Render(o); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestCommands(t *testing.T) {
	bare := render(t, Options{})
	if len(bare.Files) != 0 || len(bare.Commands) != 1 || !slices.Equal(bare.Commands[0], []string{"nodeinit", "install", "--start"}) {
		t.Errorf("with nothing, got %+v", bare)
	}

	full := render(t, Options{Config: []byte("a: 1\n"), Binary: &someBinary, MIME: true})
	if len(full.Commands) != 2 || !slices.Equal(full.Commands[1], []string{binaryPath, "install", "--start", "--require-config", "--config", "/etc/nodeinit/config.yaml"}) ||
		full.Files[0] != (writtenFile{"/etc/nodeinit/config.yaml", "0600", "", "a: 1\n"}) || !strings.Contains(full.MergeHow, "list(prepend)") {
		t.Errorf("with everything, got %+v", full)
	}

	data, err := Render(Options{Config: []byte("a: 1\n\n")})
	must(t, err)
	if joined := parse(t, append(data, "  - [join]\n"...)); len(joined.Commands) != 2 || joined.Commands[1][0] != "join" {
		t.Errorf("with a line appended, got %+v", joined)
	}
}
