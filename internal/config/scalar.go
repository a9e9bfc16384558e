package config

import (
	"encoding"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

// enum is a string type with a fixed set of values.
type enum interface{ choices() []string }

func (Mode) choices() []string        { return names(Enforce, Observe) }
func (Then) choices() []string        { return names(ThenHold, ThenRelease) }
func (LiftedBy) choices() []string    { return names(ByToken, ByKubeconfig, ByController) }
func (Readiness) choices() []string   { return names(KubeletReadiness, ProbeReadiness) }
func (Start) choices() []string       { return names(StartAuto, StartAlways, StartNever) }
func (ExitCodes) choices() []string   { return names(ProbeExitCodes, DetectorExitCodes) }
func (WhenFailing) choices() []string { return names(Report, TaintNode, DrainNode) }

func names[T ~string](values ...T) []string {
	names := make([]string, len(values))
	for i, v := range values {
		names[i] = string(v)
	}
	return names
}

// isScalar says whether the addressable v is written as a single value.
func isScalar(v reflect.Value) bool {
	_, isText := v.Addr().Interface().(encoding.TextUnmarshaler)
	return isText || !slices.Contains([]reflect.Kind{reflect.Struct, reflect.Slice, reflect.Map}, v.Kind())
}

// setScalar reads a duration, an enum, an encoding.TextUnmarshaler, a string, a bool or an int. The
// field's type decides what the text means, not YAML's guess: the 010 in [sleep, 010] stays "010".
func setScalar(v reflect.Value, text string) (err error) {
	if strings.ContainsRune(text, utf8.RuneError) {
		return errors.New("holds bytes that are not UTF-8; save the file as UTF-8")
	}
	switch p := v.Addr().Interface().(type) {
	case *time.Duration:
		*p, err = parseDuration(text)
	case *bool:
		*p, err = parseBool(text)
	case *int:
		*p, err = parseInt(text)
	case *string:
		*p = text
	case encoding.TextUnmarshaler:
		err = p.UnmarshalText([]byte(text))
	case enum:
		v.SetString(text)
		err = checkChoice(text, p.choices())
	default:
		err = fmt.Errorf("cannot read a value of type %s; this is a bug in nodeinit", v.Type())
	}
	return err
}

func checkChoice(text string, choices []string) error {
	if slices.Contains(choices, text) {
		return nil
	}
	if near := nearest(text, choices); near != "" {
		return fmt.Errorf("%s is not a choice; did you mean %q?", quote(text), near)
	}
	return fmt.Errorf("%s is not a choice; use %s", quote(text), oneOf(choices))
}

func parseDuration(text string) (time.Duration, error) {
	d, err := time.ParseDuration(text)
	if err == nil && d < 0 {
		return 0, fmt.Errorf("%s is negative; write a duration such as 90s or 5m", quote(text))
	}
	if err == nil {
		return d, nil
	}
	if _, err := time.ParseDuration(text + "s"); err == nil && len(text) < maxQuoted && strings.Trim(text, "0123456789.") == "" {
		return 0, fmt.Errorf("%s has no unit; did you mean %[1]ss or %[1]sm?", text)
	}
	return 0, fmt.Errorf("%s is not a duration; write a number with ms, s, m or h, such as 90s or 1h30m", quote(text))
}

// formatDuration leaves out the zeros of time.Duration's "1h0m0s".
func formatDuration(d time.Duration) string {
	s := d.String()
	if strings.HasSuffix(s, "m0s") {
		s = strings.TrimSuffix(s, "0s")
	}
	if strings.HasSuffix(s, "h0m") {
		s = strings.TrimSuffix(s, "0m")
	}
	return s
}

// parseBool also takes YAML 1.1's words, as kubectl and cloud-init do.
func parseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "yes", "on":
		return true, nil
	case "false", "no", "off":
		return false, nil
	}
	return false, fmt.Errorf("%s is not a choice; use true or false", quote(text))
}

// parseInt refuses a leading zero, which means octal to some YAML readers and not to others.
func parseInt(text string) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || strconv.Itoa(n) != text {
		return 0, fmt.Errorf("%s is not a plain whole number; write digits only, with no leading zero", quote(text))
	}
	return n, nil
}

// maxCap is far above any real node's capacity, and well within kubelet's int32.
const maxCap = 10000

// String is the cap as it is written in a file.
func (c Cap) String() string {
	switch c {
	case CapAuto:
		return "auto"
	case CapNone:
		return "none"
	default:
		return strconv.Itoa(int(c))
	}
}

// MarshalText implements encoding.TextMarshaler.
func (c Cap) MarshalText() ([]byte, error) { return []byte(c.String()), nil }

// UnmarshalText reads auto, none or a number of pods.
func (c *Cap) UnmarshalText(text []byte) error {
	s := string(text)
	switch n, err := parseInt(s); {
	case s == CapAuto.String():
		*c = CapAuto
	case s == CapNone.String():
		*c = CapNone
	case err == nil && n >= 1 && n <= maxCap:
		*c = Cap(n)
	default:
		return fmt.Errorf("%s is not a cap; use auto, none or a number from 1 to %d", quote(s), maxCap)
	}
	return nil
}
