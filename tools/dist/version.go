package main

import (
	"regexp"
	"strings"
	"time"
)

// semanticVersion turns what git describe prints into a version that Helm and krew take, and that dpkg and rpm sort as the commits are.
// In a package, GoReleaser writes a pre-release's hyphen as ~, which sorts before the release. A + sorts after it.
func semanticVersion(described string, date time.Time) string {
	dotted := func(s string) string {
		return strings.Join(regexp.MustCompile(`[[:alnum:]]+`).FindAllString(s, -1), ".")
	}
	match := regexp.MustCompile(`^v?(\d+(?:\.\d+)+)(-.*?)??((?:-\d+-g[[:xdigit:]]+)?(?:-dirty)?)$`).FindStringSubmatch(described)
	if match == nil {
		// Commits' names have no order, but their dates do.
		return "0.0.0+" + dotted(date.UTC().Format("20060102150405")+"."+described)
	}
	version := match[1]
	if candidate := dotted(match[2]); candidate != "" {
		version += "-" + candidate
	}
	if since := dotted(match[3]); since == "dirty" {
		// To dpkg a letter would come after the 1 of the next commit.
		version += "+0.dirty"
	} else if since != "" {
		version += "+" + since
	}
	return version
}
