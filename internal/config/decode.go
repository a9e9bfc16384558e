package config

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	kubejson "sigs.k8s.io/json"

	"github.com/nodeinit/nodeinit/internal/api"
)

// Parse reads a configuration and fills in the defaults. It does not touch the host.
// Any error is an *Error that lists every mistake, with name as its file.
func Parse(name string, data []byte) (Config, error) {
	c, _, err := parse(name, data, func(*decoded) {})
	return c, err
}

// parse is Parse with extra rules. It also returns the top-level keys that the file sets.
func parse(name string, data []byte, extraRules func(*decoded)) (Config, []string, error) {
	d, problem := decode(data)
	if problem != nil {
		return Config{}, nil, &Error{File: name, Problems: []Problem{*problem}}
	}
	c := d.config
	if c.Taint.LiftedBy == ByController && !d.has("taint.key") {
		c.Taint.Key = api.ControllerTaintKey
	}
	extraRules(d)
	c.validate(d.report)
	if err := d.err(name); err != nil {
		return Config{}, nil, err
	}
	// A short required deadline shortens the default optional one. Validation has refused a later one that the file sets.
	c.Deadline.Optional = min(c.Deadline.Optional, c.Deadline.Required)
	return c, d.topLevelKeys, nil
}

// decoded is a file that has been decoded and not yet validated. A value that could not be read keeps its default, and is in the report.
type decoded struct {
	*report
	config       Config
	topLevelKeys []string
}

// decode converts the file to JSON and decodes that strictly. It returns a Problem if the whole file is unusable.
func decode(data []byte) (*decoded, *Problem) {
	root, problem := readDocument(data)
	if root == nil {
		return nil, problem
	}
	c := converter{report: newReport(), unknownKeys: map[string]sectionKey{}}
	object, _ := c.convert("", element{Node: root, line: root.Line}, reflect.TypeFor[Config]()).(map[string]any)
	d := &decoded{report: c.report, config: Default(), topLevelKeys: slices.Sorted(maps.Keys(object))}

	text, _ := json.Marshal(object) // The converter returns only values that have a JSON form.
	strictErrors, err := kubejson.UnmarshalStrict(text, &d.config, kubejson.DisallowUnknownFields)
	if err != nil {
		return nil, &Problem{Line: root.Line, Message: err.Error()}
	}
	for _, err := range strictErrors {
		if unknown, ok := errors.AsType[kubejson.FieldError](err); ok {
			d.add(unknown.FieldPath(), "unknown key; %s", suggestKey(c.unknownKeys[unknown.FieldPath()]))
		}
	}
	return d, cmp.Or(d.checkVersion(), problem)
}

// checkVersion refuses another apiVersion or kind. Such a file has other keys, so its other problems would only mislead.
func (d *decoded) checkVersion() *Problem {
	unsupported := func(key, have, want, fix string) *Problem {
		return &Problem{Line: d.line(key), Key: key, Message: fmt.Sprintf("%s is not supported: this build reads %s; %s", quote(have), want, fix)}
	}
	switch c := d.config; {
	case c.APIVersion != APIVersion:
		return unsupported("apiVersion", c.APIVersion, APIVersion, "write that, or upgrade nodeinit if the file is for a newer one")
	case c.Kind != Kind:
		return unsupported("kind", c.Kind, Kind, "write that")
	}
	return nil
}
