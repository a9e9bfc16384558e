package userdata

import (
	"fmt"
	"strings"

	"github.com/nodeinit/nodeinit/internal/config"
)

// cloudConfig renders the cloud-config format. runcmd comes last, so that the user can append the command that joins the
// node.
func (o Options) cloudConfig(c content) string {
	text := "#cloud-config\n"
	if c.text != "" {
		text += "write_files:\n  - path: " + config.DefaultPath + "\n    permissions: \"0600\"\n" + c.yaml()
	}
	return text + "runcmd:\n  - |\n" + indent(o.commands(c), "    ") +
		"  # Add what joins the node or starts kubelet here. It runs even if the above fails.\n" +
		"  # Another part's runcmd would replace this one. To combine parts, use --format mime.\n"
}

// yaml renders the content as a write_files field. It does not use the YAML library, which stops using a literal block if
// the text has a tab or a trailing space.
func (c content) yaml() string {
	if c.encoding != literal {
		return fmt.Sprintf("    encoding: %s\n    content: %q\n", c.encoding, c.text)
	}
	header := "|"
	// Without an indentation indicator, YAML would take the text's leading white space for indentation.
	if strings.IndexAny(c.text, " \t\n") == 0 {
		header += "2"
	}
	switch {
	case !strings.HasSuffix(c.text, "\n"):
		header += "-"
	case c.text == "\n" || strings.HasSuffix(c.text, "\n\n"):
		header += "+"
	}
	return "    content: " + header + "\n" + indent(c.text, "      ")
}

func indent(text, by string) string {
	var b strings.Builder
	for line := range strings.Lines(text) {
		if line != "\n" {
			b.WriteString(by + strings.TrimSuffix(line, "\n"))
		}
		b.WriteByte('\n')
	}
	return b.String()
}
