package main

import (
	"fmt"
	"strings"
)

// releaseNotes returns the changelog's section for a tag, without its heading.
func releaseNotes(changelog, tag string) (string, error) {
	heading := "## " + strings.TrimPrefix(tag, "v")
	_, rest, _ := strings.Cut(changelog, "\n"+heading+"\n")
	section, _, _ := strings.Cut("\n"+rest, "\n## ")
	if section = strings.TrimSpace(section); section == "" {
		return "", fmt.Errorf("cannot release %s: CHANGELOG.md has nothing under a heading %q; write that section, and tag the new commit", tag, heading)
	}
	return section, nil
}
