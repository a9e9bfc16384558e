package syntax

import (
	"math"
	"strconv"
	"strings"
	"time"
)

// Setting is one assignment in a unit file.
type Setting struct {
	Section, Key, Value string
	Line                int // where it begins
}

// Settings reads a unit file or a drop-in. As in systemd, a line that is not an assignment is ignored.
func Settings(text string) []Setting {
	text = strings.TrimPrefix(text, "\ufeff")
	text = strings.NewReplacer("\r\n", "\n", "\r", "\n", "\x00", "\n").Replace(text)

	var (
		settings []Setting
		section  string
		joined   strings.Builder
		first    int
	)
	// The extra line ends a continuation that the file left open.
	for i, line := range strings.Split(text+"\n", "\n") {
		// A comment line is skipped, even in the middle of a continued line.
		if t := strings.TrimLeft(line, blanks); t != "" && (t[0] == '#' || t[0] == ';') {
			continue
		}
		if joined.Len() == 0 {
			first = i + 1
		}
		if Continues(line) {
			joined.WriteString(line[:len(line)-1] + " ")
			continue
		}
		line = strings.Trim(joined.String()+line, blanks)
		joined.Reset()
		if strings.HasPrefix(line, "[") {
			section = strings.TrimSuffix(line[1:], "]")
		} else if key, value, ok := strings.Cut(line, "="); ok {
			settings = append(settings, Setting{section, strings.Trim(key, blanks), strings.Trim(value, blanks), first})
		}
	}
	return settings
}

// Continues reports whether a line that ends in s is continued on the next line, which an odd number of backslashes means.
func Continues(s string) bool {
	return (len(s)-len(strings.TrimRight(s, `\`)))%2 == 1
}

// Timespan parses a time span such as "90" or "1min 30s". It returns 0 for "infinity".
func Timespan(s string) (span time.Duration, ok bool) {
	if s == "infinity" {
		return 0, true
	}
	const digits = "0123456789."
	var total float64
	for rest := s; rest != ""; {
		afterNumber := strings.TrimLeft(rest, digits)
		n, err := strconv.ParseFloat(rest[:len(rest)-len(afterNumber)], 64)
		end := strings.IndexAny(afterNumber, digits)
		if end < 0 {
			end = len(afterNumber)
		}
		unit := timeUnit(strings.Trim(afterNumber[:end], blanks))
		if err != nil || unit == 0 {
			return 0, false
		}
		total += n * float64(unit)
		rest = afterNumber[end:]
	}
	if total >= math.MaxInt64 {
		return 0, true
	}
	return time.Duration(total), s != ""
}

func timeUnit(name string) time.Duration {
	switch name {
	case "us", "usec", "µs":
		return time.Microsecond
	case "ms", "msec":
		return time.Millisecond
	case "", "s", "sec", "second", "seconds":
		return time.Second
	case "m", "min", "minute", "minutes":
		return time.Minute
	case "h", "hr", "hour", "hours":
		return time.Hour
	case "d", "day", "days":
		return 24 * time.Hour
	case "w", "week", "weeks":
		return 7 * 24 * time.Hour
	}
	return 0
}
