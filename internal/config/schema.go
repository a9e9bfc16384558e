package config

import (
	"encoding/json"
	"fmt"
	"reflect"
	"time"
)

// schema is the part of JSON Schema, draft 7, that describes a configuration. Editors know that draft best.
type schema struct {
	Dialect     string             `json:"$schema,omitempty"`
	Title       string             `json:"title,omitempty"`
	Description string             `json:"description,omitempty"`
	Type        []string           `json:"type,omitempty"`
	Enum        []any              `json:"enum,omitempty"`
	Default     any                `json:"default,omitempty"`
	Pattern     string             `json:"pattern,omitempty"`
	Minimum     *int               `json:"minimum,omitempty"`
	Maximum     *int               `json:"maximum,omitempty"`
	Items       *schema            `json:"items,omitempty"`
	Properties  map[string]*schema `json:"properties,omitempty"`
	// Others is false, or the schema of a map's values.
	Others   any       `json:"additionalProperties,omitempty"`
	Required []string  `json:"required,omitempty"`
	OneOf    []*schema `json:"oneOf,omitempty"`
	AnyOf    []*schema `json:"anyOf,omitempty"`
}

// Schema returns a JSON Schema of the file. It has the keys, types, choices and defaults, but not all of Parse's rules.
func Schema() ([]byte, error) {
	comments, err := readComments()
	if err != nil {
		return nil, err
	}
	root, err := schemaOf(reflect.ValueOf(new(Default())).Elem(), comments)
	if err != nil {
		return nil, err
	}
	root.Dialect, root.Title = "http://json-schema.org/draft-07/schema#", "nodeinit's configuration"
	root.Properties["apiVersion"].Enum, root.Properties["kind"].Enum = []any{APIVersion}, []any{Kind}
	text, err := json.MarshalIndent(root, "", "  ")
	return append(text, '\n'), err
}

// schemaOf follows decoder.decode. The addressable v holds the defaults.
func schemaOf(v reflect.Value, comments comments) (*schema, error) {
	switch {
	case v.Kind() == reflect.Pointer:
		return schemaOf(fresh(v.Type().Elem()), comments)
	case isScalar(v):
		return scalarSchema(v)
	case v.Kind() == reflect.Struct:
		return sectionSchema(v, comments)
	}
	elem, err := schemaOf(fresh(v.Type().Elem()), comments)
	switch {
	case v.Kind() == reflect.Map:
		return &schema{Type: []string{"object", "null"}, Others: elem}, err
	case v.Type() == reflect.TypeFor[Statuses]():
		return &schema{AnyOf: []*schema{elem, {Type: []string{"array", "null"}, Items: elem}}}, err
	}
	return &schema{Type: []string{"array", "null"}, Items: elem}, err
}

func sectionSchema(v reflect.Value, comments comments) (*schema, error) {
	s := &schema{Type: []string{"object"}, Properties: map[string]*schema{}, Others: false, Required: requiredKeys(v)}
	for i, key := range keysOf(v.Type()) {
		field := v.Field(i)
		property, err := schemaOf(field, comments)
		if err != nil {
			return nil, err
		}
		property.Description = comments.of(v.Type(), v.Type().Field(i))
		s.Properties[key] = property
		switch {
		case field.Kind() == reflect.Pointer && v.Type() == reflect.TypeFor[Check]():
			s.OneOf = append(s.OneOf, &schema{Required: []string{key}})
		case field.Kind() != reflect.Pointer && isScalar(field):
			property.Default = defaultOf(field)
		}
	}
	if v.Type() == reflect.TypeFor[GRPCCheck]() {
		s.AnyOf = []*schema{{Required: []string{"address"}}, {Required: []string{"socket"}}}
	} else if s.Required == nil {
		// A section whose lines are all commented out keeps its defaults.
		s.Type = append(s.Type, "null")
	}
	return s, nil
}

func requiredKeys(section reflect.Value) []string {
	switch section.Interface().(type) {
	case Config:
		return []string{"apiVersion", "kind"}
	case Check, DNSCheck, ResourceCheck, DaemonSetCheck:
		return []string{"name"}
	case FileCheck, DiskCheck:
		return []string{"path"}
	case SystemdCheck:
		return []string{"unit"}
	case HTTPCheck:
		return []string{"url"}
	case TCPCheck:
		return []string{"address"}
	case CSICheck:
		return []string{"socket"}
	case NodeConditionCheck:
		return []string{"type"}
	case ExecCheck:
		return []string{"command"}
	case RolloutLabel:
		return []string{"key"}
	}
	return nil
}

// scalarSchema follows setScalar. A pattern binds only a string, and a bound only a number.
func scalarSchema(v reflect.Value) (*schema, error) {
	const quantity = `[0-9]+((\.[0-9]+)?([kMGTPE]|[KMGTPE]i))?`
	textOrNumber := []string{"string", "integer"}
	switch value := v.Interface().(type) {
	case bool:
		return &schema{Type: []string{"boolean"}}, nil
	case int:
		return &schema{Type: []string{"integer"}}, nil
	case string:
		// The 10 in [sleep, 10] needs no quotes.
		return &schema{Type: []string{"string", "number", "boolean"}}, nil
	case time.Duration:
		return &schema{Type: textOrNumber, Pattern: `^(0|([0-9.]+(ns|us|µs|ms|s|m|h))+)$`, Minimum: new(0), Maximum: new(0)}, nil
	case Quantity:
		return &schema{Type: textOrNumber, Pattern: "^" + quantity + "$", Minimum: new(0)}, nil
	case Minimum:
		return &schema{Type: textOrNumber, Pattern: "^(" + quantity + "|[0-9.]+%)$", Minimum: new(0)}, nil
	case StatusRange:
		return &schema{Type: textOrNumber, Pattern: `^[2-5][0-9]{2}(-[2-5][0-9]{2})?$`, Minimum: new(200), Maximum: new(599)}, nil
	case Cap:
		return &schema{AnyOf: []*schema{
			{Enum: []any{CapAuto.String(), CapNone.String()}},
			{Type: []string{"integer"}, Minimum: new(1), Maximum: new(maxCap)},
		}}, nil
	case ConditionStatus:
		return &schema{Enum: []any{"True", "False", "Unknown", true, false}}, nil
	case enum:
		s := &schema{}
		for _, choice := range value.choices() {
			s.Enum = append(s.Enum, choice)
		}
		return s, nil
	}
	return nil, fmt.Errorf("cannot describe a value of type %s; this is a bug in nodeinit", v.Type())
}

// defaultOf returns a scalar as it is written in a file, or nil if it is empty.
func defaultOf(v reflect.Value) any {
	switch value := v.Interface().(type) {
	case bool, int:
		return value
	}
	if text := encode(v).Value; text != "" {
		return text
	}
	return nil
}
