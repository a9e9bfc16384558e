// Package userdata writes the cloud-init user data that puts nodeinit on a node.
package userdata

import (
	"fmt"
	"strings"

	"github.com/nodeinit/nodeinit/internal/config"
)

// MaxSize is EC2's limit, the lowest of the large clouds'.
const MaxSize = 16 << 10

// Options says what the user data holds.
type Options struct {
	// Config is the file, byte for byte. Without one the node has the defaults.
	Config []byte
	// Binary is nil if the node's image has nodeinit.
	Binary *Binary
	// MIME asks for a multipart document, whose part merges with those before it.
	MIME bool
}

const (
	// No line of the config can pass for the boundary, since each is indented.
	mimeHead = `MIME-Version: 1.0
Content-Type: multipart/mixed; boundary="nodeinit"

--nodeinit
Content-Type: text/cloud-config; charset="us-ascii"

`
	mimeTail = "\n--nodeinit--\n"

	// By default a part's lists replace those of earlier parts. Prepending also puts nodeinit before their join.
	mergeHow = `merge_how: "list(prepend)+dict(no_replace,recurse_list)+str()"` + "\n"
)

// Render returns the most readable user data that is within MaxSize.
func Render(o Options) ([]byte, error) {
	if o.Binary != nil {
		if err := o.Binary.check(); err != nil {
			return nil, err
		}
	}
	if size := len(o.document("")); size > MaxSize {
		return nil, fmt.Errorf("cannot fit the user data in %d bytes: it takes %d without a config; use a shorter URL", MaxSize, size)
	}
	if len(o.Config) == 0 {
		return []byte(o.document("")), nil
	}
	text := o.document(asLiteral(o.Config))
	if !fitsLiteral(o.Config) || (readAsMail(text) && !isASCII(text)) {
		text = o.document(asBase64(o.Config))
	}
	if len(text) > MaxSize {
		text = o.document(asGzip(o.Config))
	}
	if len(text) > MaxSize {
		return nil, fmt.Errorf("cannot fit the user data in %d bytes: it takes %d with the config compressed; "+
			"shorten the config, or put it in the node's image", MaxSize, len(text))
	}
	return []byte(text), nil
}

// document takes the keys of write_files that give the config's content. runcmd is last, so that a join can be appended.
func (o Options) document(content string) string {
	var b strings.Builder
	b.WriteString("#cloud-config\n")
	if o.MIME {
		b.WriteString(mergeHow)
	}
	install := "install, --start"
	if content != "" {
		// A check in the config may hold a credential.
		b.WriteString("write_files:\n  - path: " + config.DefaultPath + "\n    permissions: \"0600\"\n" + content)
		// The path is named, since the image's nodeinit may have been installed with another.
		install += ", --require-config, --config, " + config.DefaultPath
	}
	b.WriteString("runcmd:\n")
	program := "nodeinit"
	if o.Binary != nil {
		b.WriteString(o.Binary.command())
		program = binaryPath
	}
	fmt.Fprintf(&b, "  - [%s, %s]\n", program, install)
	b.WriteString("  # Add what joins the node or starts kubelet here. It runs even if the above fails.\n")
	if o.MIME {
		return mimeHead + b.String() + mimeTail
	}
	return b.String()
}

// readAsMail errs towards yes. cloud-init looks for this header anywhere in the first 4 KB, even in
// a comment, and its mail parser then garbles all that is not ASCII.
func readAsMail(text string) bool { return strings.Contains(strings.ToLower(text), "mime-version:") }
