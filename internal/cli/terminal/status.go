package terminal

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/input"
)

// StatusLine is the status in one line, for systemd.
func StatusLine(s api.Status) string {
	if len(s.Waiting) == 0 {
		return input.Plain(s.Message)
	}
	first := s.Waiting[0]
	line := fmt.Sprintf("%s: waiting for %s: %s", s.Phase, first.Name, first.Reason)
	if more := len(s.Waiting) - 1; more > 0 {
		line += fmt.Sprintf("; and for %d more", more)
	}
	return input.Plain(line)
}

// StatusSentence says in a sentence what state the node is in.
func StatusSentence(s api.Status) string {
	text := "The node is in phase " + phaseText(s)
	if len(s.Waiting) > 0 {
		text += ", waiting for " + s.Waiting[0].Name
	}
	return input.Plain(text + ".")
}

func phaseText(s api.Status) string {
	if s.MaxPods > 0 {
		return fmt.Sprintf("%s, with maxPods reduced to %d", s.Phase, s.MaxPods)
	}
	return string(s.Phase)
}

// StatusAndTimeline is StatusText, followed by the boot's timeline.
func StatusAndTimeline(s api.Status, now time.Time) string {
	if timeline := Timeline(s, now); timeline != "" {
		return StatusText(s, now) + "\n" + timeline
	}
	return StatusText(s, now)
}

// StatusText is the status for a person, as it stands at now.
func StatusText(s api.Status, now time.Time) string {
	var b strings.Builder
	line := func(format string, args ...any) { b.WriteString(input.Plain(fmt.Sprintf(format, args...)) + "\n") }

	if s.State != "" && !s.Reported.IsZero() {
		line("The Node is %s. nodeinit last reported %s ago.", s.State, max(0, now.Sub(s.Reported).Truncate(time.Second)))
	}
	line("Phase: %s", phaseText(s))
	if s.Message != "" {
		line("%s", s.Message)
	}
	if s.MaxPodsReason != "" {
		line("maxPods is not reduced: %s.", s.MaxPodsReason)
	}
	if !s.Running && len(s.Timeline) > 0 && s.State == "" {
		line("Warning: nodeinit is not running, and this is its last report (systemctl start nodeinit)")
	}
	for _, label := range s.PendingLabels {
		line("Will set the label %s=%s in %s.", label.Key, label.Value, max(0, label.At.Sub(now).Round(time.Second)))
	}
	for _, warning := range s.Warnings {
		line("Warning: %s", warning)
	}

	if len(s.Waiting) > 0 {
		b.WriteString("\nWaiting for:\n")
	}
	for _, w := range s.Waiting {
		line("  %s, for %s: %s", w.Name, max(0, now.Sub(w.Since).Truncate(time.Second)), w.Reason)
		if w.Fix != "" {
			line("    %s", w.Fix)
		}
	}

	if len(s.Checks) > 0 {
		b.WriteString("\nChecks:\n")
	}
	for text := range strings.Lines(ChecksText(s.Checks)) {
		b.WriteString("  " + text)
	}

	if len(s.Pulls) > 0 {
		b.WriteString("\nImages:\n")
	}
	for text := range strings.Lines(PullsText(s.Pulls)) {
		b.WriteString("  " + text)
	}
	return b.String()
}

// ChecksText returns a line for each check.
func ChecksText(checks []api.Check) string {
	var b strings.Builder
	for _, c := range checks {
		if c.Healthy {
			b.WriteString(input.Plain("ok       "+c.Name) + "\n")
		} else {
			b.WriteString(input.Plain("failing  "+c.Name+": "+c.Reason) + "\n")
		}
	}
	return b.String()
}

// StatusChanges describes, one line each, how the status differs from an earlier one.
func StatusChanges(s api.Status, earlier api.Status) []string {
	lines := PullChanges(s.Pulls, earlier.Pulls)
	line := func(format string, args ...any) { lines = append(lines, input.Plain(fmt.Sprintf(format, args...))) }
	for _, old := range earlier.Waiting {
		if !slices.ContainsFunc(s.Waiting, func(w api.Wait) bool { return w.Name == old.Name }) {
			line("done waiting for %s", old.Name)
		}
	}
	if s.Phase != earlier.Phase {
		line("phase %s", s.Phase)
	}
	for _, w := range s.Waiting {
		if !slices.ContainsFunc(earlier.Waiting, func(old api.Wait) bool { return old.Name == w.Name && old.Reason == w.Reason }) {
			line("waiting for %s: %s", w.Name, w.Reason)
		}
	}
	if s.Message != earlier.Message && s.Message != "" {
		line("%s", s.Message)
	}
	if earlier.Running && !s.Running {
		line("nodeinit has stopped")
	}
	return lines
}
