package userdata

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"net/url"
	"strings"
)

const binaryPath = "/usr/local/bin/nodeinit"

// Binary is where a node downloads nodeinit.
type Binary struct {
	URL    string
	SHA256 string
}

// fetch takes the URL, the checksum and the path as arguments, so none is ever read as code. It gets a shell
// of its own, since an exit would end all of runcmd. The download cannot be run until it has been
// verified, and is in the same directory so that the rename is atomic. curl's own --retry leaves out a
// refused connection and a cut download, unless curl is newer than RHEL 8's.
const fetch = `mkdir -p "${3%/*}" && new=$(mktemp "$3.XXXXXX") || exit
trap 'rm -f "$new"' EXIT
for pause in 0 2 4 8; do
  sleep $pause
  curl -fsSL --globoff --connect-timeout 10 --max-time 60 -o "$new" --url "$1" || continue
  echo "$2  $new" | sha256sum -c --status && chmod 755 "$new" && mv -f "$new" "$3" && exit
  echo "cannot install $3: wanted SHA-256 $2, got $(sha256sum <"$new")" >&2
  exit 1
done
echo "cannot download $3" >&2
exit 1
`

// check never repeats the URL, whose query may be a signature.
func (b Binary) check() error {
	var errs []error
	switch u, err := url.Parse(b.URL); {
	case strings.ContainsFunc(b.URL, func(r rune) bool { return r <= ' ' || r > '~' }):
		errs = append(errs, errors.New("cannot use the binary's URL: it has a space, or a character that is not printable ASCII; percent-encode it"))
	case err != nil || (u.Scheme != "https" && u.Scheme != "http") || u.Hostname() == "":
		errs = append(errs, errors.New("cannot use the binary's URL: write it as https://HOST/PATH or http://HOST/PATH"))
	case u.User != nil:
		errs = append(errs, errors.New("cannot use the binary's URL: its user and password would be stored on every node; serve the binary without them"))
	}
	if sum, err := hex.DecodeString(b.SHA256); err != nil || len(sum) != sha256.Size {
		errs = append(errs, errors.New("cannot use the binary's SHA-256: give the 64 hexadecimal digits that sha256sum prints"))
	}
	return errors.Join(errs...)
}

// command is an item of runcmd. For printable ASCII, Go's quoting is also YAML's.
func (b Binary) command() string {
	return fmt.Sprintf("  - - sh\n    - -c\n    - |\n%s    - fetch-nodeinit\n    - %q\n    - %q\n    - %s\n",
		indent(fetch), b.URL, strings.ToLower(b.SHA256), binaryPath)
}
