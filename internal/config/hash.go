package config

import (
	"crypto/sha256"
	"fmt"

	"go.yaml.in/yaml/v3"
)

// Hash identifies the effective configuration in 12 hex digits. Formatting, the order of keys and
// defaults that are spelled out do not change it, nor does configFrom.
func (c Config) Hash() string {
	c.ConfigFrom = ConfigFrom{}
	return hash(c)
}

func hash[T Config | Check](value T) string {
	text, _ := yaml.Marshal(value) // Every field has a YAML form.
	return fmt.Sprintf("%.6x", sha256.Sum256(text))
}
