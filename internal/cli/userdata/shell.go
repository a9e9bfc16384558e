package userdata

import (
	"fmt"
	"path"
	"regexp"
	"strings"

	"github.com/nodeinit/nodeinit/internal/config"
)

// download is the shell code that downloads and verifies the binary:
//   - It is a subshell, so that its exit and its trap do not affect the script around it.
//   - The file is made executable only after it has been verified.
//   - The file is in the binary's directory, so that the rename is atomic.
//   - It has its own retry loop, because the --retry of RHEL 8's curl covers neither a refused connection nor a cut download.
//   - It gives up after 30 s, because the node's join waits for it.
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

// shell renders the shell format. The script never fails, so that the commands after it still join the node, even under set
// -e.
func (o Options) shell(c content) string {
	return "#!/bin/sh\n" + c.writeCommand() + o.commands(c) + " || echo 'nodeinit is not installed' >&2\n"
}

func (c content) writeCommand() string {
	if c.text == "" {
		return ""
	}
	decode := map[encoding]string{base64d: " | base64 -d", gzipped: " | base64 -d | gunzip"}[c.encoding]
	// The file is private, because a check in the config may hold a credential.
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

// commands returns the shell code that downloads and installs nodeinit. The install runs even if the download fails, because
// the image may already have nodeinit.
func (o Options) commands(c content) string {
	command := o.downloadCommand() + quote(o.program()) + " install --start"
	if c.text != "" {
		// The path is explicit, because a nodeinit in the image may have been installed with another --config.
		command += " --require-config --config " + config.DefaultPath
	}
	return command
}

// quote returns text as one shell word. It also breaks up anything that templateStart matches.
func quote(text string) string {
	if regexp.MustCompile(`^[\w/.:=+-]+$`).MatchString(text) {
		return text
	}
	if text = strings.ReplaceAll(text, "'", `'\''`); templateStart.MatchString(text) {
		text = strings.ReplaceAll(text, "{", "''{''")
	}
	return "'" + text + "'"
}
