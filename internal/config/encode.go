package config

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/nodeinit/nodeinit/internal/yamltext"
)

// Marshal writes every key, defaults included, as YAML that Parse reads back equal. It fails if that
// takes a configuration past the size that Parse reads.
func (c Config) Marshal() ([]byte, error) {
	var out bytes.Buffer
	e := yaml.NewEncoder(&out)
	e.SetIndent(2)
	root := encode(reflect.ValueOf(c))
	if err := errors.Join(e.Encode(root), e.Close()); err != nil {
		return nil, fmt.Errorf("cannot write the configuration: %w", err)
	}
	if out.Len() > maxSize || !newDecoder().affords(root) {
		return nil, errors.New("cannot write the configuration: with its defaults it comes to more than 1 MiB; use fewer values")
	}
	if yamltext.Entries(out.Bytes()) > maxEntries {
		return nil, fmt.Errorf("cannot write the configuration: with its defaults it has more than %d keys, list items and commas; use fewer values", maxEntries)
	}
	return out.Bytes(), nil
}

// affords says whether the decoder could read all of n, which has no aliases.
func (d *decoder) affords(n *yaml.Node) bool {
	return d.spend(n) && !slices.ContainsFunc(n.Content, func(below *yaml.Node) bool { return !d.affords(below) })
}

// Hash identifies the effective configuration in 12 hex digits. Formatting, the order of keys and
// defaults that are spelt out do not change it.
func (c Config) Hash() string { return hash(c) }

func hash[T Config | Check](value T) string {
	h := sha256.New()
	var walk func(*yaml.Node)
	walk = func(n *yaml.Node) {
		fmt.Fprintf(h, "%q%d", n.Value, len(n.Content))
		for _, below := range n.Content {
			walk(below)
		}
	}
	walk(encode(reflect.ValueOf(value)))
	return hex.EncodeToString(h.Sum(nil)[:6])
}

// encode is the reverse of decoder.decode. A type that reads its own text is written by its String method.
func encode(v reflect.Value) *yaml.Node {
	v = reflect.Indirect(v)
	if d, ok := v.Interface().(time.Duration); ok {
		return &yaml.Node{Kind: yaml.ScalarNode, Value: formatDuration(d)}
	}
	if v.Kind() == reflect.String {
		return encodeString(v.String())
	}
	if isScalar(fresh(v.Type())) {
		return &yaml.Node{Kind: yaml.ScalarNode, Value: fmt.Sprint(v.Interface())}
	}
	n := &yaml.Node{Kind: yaml.MappingNode}
	switch v.Kind() {
	case reflect.Slice:
		n.Kind = yaml.SequenceNode
		for _, elem := range v.Seq2() {
			n.Content = append(n.Content, encode(elem))
		}
	case reflect.Map:
		keys := v.MapKeys()
		slices.SortFunc(keys, func(a, b reflect.Value) int { return strings.Compare(a.String(), b.String()) })
		for _, key := range keys {
			n.Content = append(n.Content, encode(key), encode(v.MapIndex(key)))
		}
	default:
		for i, key := range keysOf(v.Type()) {
			if field := v.Field(i); field.Kind() != reflect.Pointer || !field.IsNil() {
				n.Content = append(n.Content, encodeString(key), encode(field))
			}
		}
	}
	return n
}

// encodeString quotes all but simple words. The library's block style loses some leading white space.
func encodeString(s string) *yaml.Node {
	n := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: s}
	if _, err := parseBool(s); err == nil || strings.ContainsFunc(s, func(r rune) bool { return r <= ' ' || r > '~' || r == '<' }) {
		n.Style = yaml.DoubleQuotedStyle
	}
	return n
}
