package userdata

import (
	"fmt"
	"path"
	"regexp"
	"strings"

	"github.com/nodeinit/nodeinit/internal/config"
)

// download is a subshell, so that neither its exit nor its trap reaches the script around it. The file cannot be run until it has
// been verified, and is in the binary's directory so that the rename is atomic. curl's own --retry leaves out a refused connection
// and a cut download, unless curl is newer than RHEL 8's. The join waits for all this, hence the 30 s.
const download = `(
  case $(uname -m) in
%s  esac
  mkdir -p %s && new=$(mktemp %s) || exit
  trap 'rm -f "$new"' EXIT
  timeout 30 sh -c 'until curl -fsSL --globoff --connect-timeout 5 -o "$1" --url "$0"; do sleep 2; done' "$url" "$new" || exit
  got=$(sha256sum <"$new" | cut -c-64)
  [ "$got" = "$sum" ] || { echo "wanted SHA-256 $sum, got $got" >&2; exit 1; }
  chmod 755 "$new" && [ ! -d %s ] && mv -f "$new" %[4]s
) || echo 'cannot download nodeinit' >&2
`

// shell never fails, so that what follows it still joins the node, even under set -e.
func (o Options) shell(c content) string {
	return "#!/bin/sh\n" + c.writeCommand() + o.commands(c) + " || echo 'nodeinit is not installed' >&2\n"
}

func (c content) writeCommand() string {
	if c.text == "" {
		return ""
	}
	decode := map[encoding]string{base64d: " | base64 -d", gzipped: " | base64 -d | gunzip"}[c.encoding]
	// A check in the config may hold a credential.
	return fmt.Sprintf("(mkdir -p %s && umask 077 && printf %%s %s%s >%s) || true\n", path.Dir(config.DefaultPath), quote(c.text), decode, config.DefaultPath)
}

func (o Options) downloadCommand() string {
	if len(o.Binaries) == 0 {
		return ""
	}
	var cases strings.Builder
	for _, b := range o.Binaries {
		fmt.Fprintf(&cases, "    %s) url=%s sum=%s ;;\n", machines[b.Arch], quote(b.URL), strings.ToLower(b.SHA256))
	}
	if o.Binaries[0].Arch != "" {
		cases.WriteString("    *) echo \"there is no URL for $(uname -m)\" >&2; exit 1 ;;\n")
	}
	return fmt.Sprintf(download, &cases, quote(path.Dir(o.program())), quote(o.program()+".XXXXXX"), quote(o.program()))
}

// commands download and install. The last runs in any case, since the image may have a nodeinit of its own.
func (o Options) commands(c content) string {
	command := o.downloadCommand() + quote(o.program()) + " install --start"
	if c.text != "" {
		// The path is named, since the image's nodeinit may have been installed with another.
		command += " --require-config --config " + config.DefaultPath
	}
	return command
}

// quote makes one word for a shell, in which no template starts.
func quote(text string) string {
	if regexp.MustCompile(`^[\w/.:=+-]+$`).MatchString(text) {
		return text
	}
	if text = strings.ReplaceAll(text, "'", `'\''`); templateStart.MatchString(text) {
		text = strings.ReplaceAll(text, "{", "''{''")
	}
	return "'" + text + "'"
}
