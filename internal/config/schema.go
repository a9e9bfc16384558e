package config

import (
	_ "embed"
	"encoding/json"
	"maps"
	"strings"
)

// Schema is a JSON Schema of the file. It has the keys, types, choices and defaults, but not all of Parse's rules.
//
//go:generate go test -run TestGeneratedFiles -update
//go:embed schema.json
var Schema string

// localKeys are the nested keys that only a node's own file may set. ClusterSchema leaves them out, and refuseLocalKeys refuses them.
var localKeys = []string{
	"metrics.textfile", "deadline.run", "checks.exec",
	"images.credentialProviders", "images.archives", "images.manifests", "images.pullSecrets", "images.concurrency", "images.startJitter",
}

// ClusterSchema returns the JSON Schema of the Helm chart's value for the cluster config. That value may be null, a string, or an
// object, in which the chart fills in apiVersion and kind.
func ClusterSchema() ([]byte, error) {
	type object = map[string]any
	var schema object
	if err := json.Unmarshal([]byte(Schema), &schema); err != nil {
		return nil, err
	}
	properties := func(section object) object {
		if items, isList := section["items"].(object); isList {
			section = items
		}
		return section["properties"].(object)
	}
	maps.DeleteFunc(properties(schema), func(key string, _ any) bool { return clusterKeys[key] == nil })
	for _, path := range localKeys {
		section, key, _ := strings.Cut(path, ".")
		delete(properties(properties(schema)[section].(object)), key)
	}
	delete(schema, "$schema")
	delete(schema, "required")
	schema["type"] = []string{"object", "string", "null"}
	return json.MarshalIndent(schema, "", "  ")
}
