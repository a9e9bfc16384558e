package main

import (
	"regexp"
	"strings"
	"time"
)

// semanticVersion turns the output of git describe into a version that Helm and krew accept, and that dpkg and rpm sort in
// commit order. In a package, GoReleaser writes a pre-release's hyphen as ~, which sorts before the release. A + sorts after
// the release.
func semanticVersion(described string, date time.Time) string {
	dotted := func(s string) string {
		return strings.Join(regexp.MustCompile(`[[:alnum:]]+`).FindAllString(s, -1), ".")
	}
	match := regexp.MustCompile(`^v?(\d+(?:\.\d+)+)(-.*?)??((?:-\d+-g[[:xdigit:]]+)?(?:-dirty)?)$`).FindStringSubmatch(described)
	if match == nil {
		// There is no tag. Commit hashes do not sort, so the commit's date comes first.
		return "0.0.0+" + dotted(date.UTC().Format("20060102150405")+"."+described)
	}
	version := match[1]
	if candidate := dotted(match[2]); candidate != "" {
		version += "-" + candidate
	}
	if since := dotted(match[3]); since == "dirty" {
		// dpkg sorts letters after digits, so a plain "+dirty" would sort after the next commit's "+1".
		version += "+0.dirty"
	} else if since != "" {
		version += "+" + since
	}
	return version
}
