package systemd

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/nodeinit/nodeinit/internal/host/kubelet"
	"github.com/nodeinit/nodeinit/internal/host/systemd/syntax"
)

// An ExecStart is refused with its place, or its arguments reach both of the drop-in's commands as the
// vendor wrote them and add no line to it. FuzzDropIn compares what the commands expand to.
func FuzzExecStartVerbatim(f *testing.F) {
	for _, seed := range []string{
		`/usr/bin/kubelet $A ${B} --c="d e" 'f' \x41 %n 5% \;`, `-@/bin/kubelet name --v=2 ;`, `:/bin/kubelet $A`,
		`"/opt/my tools/kubelet" a\ `, `/usr/bin/env A=1 kubelet \` + "\n  --v=2", `/bin/sh -c kubelet`, `/bin/kubelet "`,
	} {
		f.Add(seed)
	}
	placed := regexp.MustCompile(`^cannot hook kubelet.service: /unit(:\d+: | has no ExecStart$)`)
	f.Fuzz(func(t *testing.T, line string) {
		u := UnitFile{Name: "kubelet.service", Path: "/unit"}
		u.add(File{Path: u.Path, Content: "[Service]\nExecStart=" + line})
		dropIn, err := DropIn(u, usual())
		if err != nil {
			if !placed.MatchString(err.Error()) {
				t.Fatalf("the error names no line: %v", err)
			}
			return
		}
		settings := syntax.Settings(string(dropIn))
		var keys []string
		for _, s := range settings {
			keys = append(keys, s.Key)
		}
		if strings.Join(keys, " ") != "Wants ExecStartPre ExecStartPre EnvironmentFile ExecStart ExecStart" {
			t.Fatalf("the drop-in's lines have changed:\n%s", dropIn)
		}
		vendor, err := u.execLine()
		must(t, err)
		start, appended := strings.CutSuffix(settings[5].Value, " $"+kubelet.ArgsVariable)
		for _, command := range []string{settings[2].Value, start} {
			words, err := syntax.Words(command)
			if err != nil || !appended || len(words) <= len(vendor.args) {
				t.Fatalf("%v in:\n%s", err, dropIn)
			}
			// With ":" each $ is escaped, and a last backslash has to be.
			if !slices.EqualFunc(vendor.args, words[len(words)-len(vendor.args):], func(want, got syntax.Word) bool {
				if vendor.has(":") {
					return slices.Equal(syntax.Expand(got.Text, nil), []string{want.Text})
				}
				return got.Raw == want.Raw || syntax.Continues(want.Raw) && got.Text == want.Text
			}) {
				t.Fatalf("%q became %q", vendor.args, command)
			}
		}
	})
}
