package config

import (
	"fmt"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// customScalar is a type that has a syntax of its own, such as Quantity.
type customScalar interface{ parse(text string) error }

// scalarParser returns the function that reads a single value of type t, or nil if t is a list, a map or a section.
// Quotes make no difference: "8" is a number where one is wanted, and 8 is text where that is wanted.
func scalarParser(t reflect.Type) func(text string) (any, error) {
	switch value := reflect.New(t).Interface().(type) {
	case customScalar:
		return func(text string) (any, error) { return value, value.parse(text) }
	case *time.Duration:
		return parseDuration
	case *int:
		return parseCount
	case *bool:
		return parseBool
	}
	if t.Kind() == reflect.String {
		return func(text string) (any, error) { return text, nil }
	}
	return nil
}

func parseDuration(text string) (any, error) {
	if d, err := time.ParseDuration(text); err == nil {
		return d, nil
	}
	if text != "" && strings.Trim(text, "0123456789.") == "" {
		return nil, fmt.Errorf("%.20s has no unit; did you mean %.20[1]ss or %.20[1]sm?", text)
	}
	return nil, fmt.Errorf("%s is not a duration; write a number with ms, s, m or h, such as 90s or 1h30m", quote(text))
}

// plainNumber has no leading zero, since YAML parsers disagree on whether 010 is 8 or 10.
var plainNumber = regexp.MustCompile(`^[1-9][0-9]{0,17}$`)

func parseCount(text string) (any, error) {
	if !plainNumber.MatchString(text) {
		return nil, fmt.Errorf("%s is not a plain whole number above zero; write digits only, with no leading zero", quote(text))
	}
	return strconv.Atoi(text)
}

// parseBool accepts the booleans of YAML 1.1.
func parseBool(text string) (any, error) {
	switch text {
	case "true", "True", "TRUE", "yes", "Yes", "YES", "y", "Y", "on", "On", "ON":
		return true, nil
	case "false", "False", "FALSE", "no", "No", "NO", "n", "N", "off", "Off", "OFF":
		return false, nil
	}
	return nil, fmt.Errorf("%s is not a choice; use true or false", quote(text))
}
