package config

import (
	"encoding/json"
	"maps"
	"strings"
)

// localKeys are those within a cluster config's sections that refuseLocalKeys always refuses.
var localKeys = []string{
	"metrics.textfile", "deadline.run", "checks.exec",
	"images.credentialProviders", "images.archives", "images.manifests", "images.pullSecrets", "images.concurrency", "images.startJitter",
}

// ClusterSchema is Schema for a value of the chart: a cluster config as keys, for which apiVersion and kind are filled in, or as text, or none.
func ClusterSchema() ([]byte, error) {
	type object = map[string]any
	var schema object
	if err := json.Unmarshal([]byte(Schema), &schema); err != nil {
		return nil, err
	}
	keysOf := func(section object) object {
		if items, isList := section["items"].(object); isList {
			section = items
		}
		return section["properties"].(object)
	}
	maps.DeleteFunc(keysOf(schema), func(key string, _ any) bool { return sections[key] == nil })
	for _, path := range localKeys {
		section, key, _ := strings.Cut(path, ".")
		delete(keysOf(keysOf(schema)[section].(object)), key)
	}
	delete(schema, "$schema")
	delete(schema, "required")
	schema["type"] = []string{"object", "string", "null"}
	return json.MarshalIndent(schema, "", "  ")
}
