package config

import "reflect"

// keysOf returns the keys of a section, given its struct type.
func keysOf(section reflect.Type) (keys []string) {
	for field := range section.Fields() {
		keys = append(keys, field.Tag.Get("json"))
	}
	return keys
}

// typeOfKey returns the type of a key's value, or nil if the section has no such key.
func typeOfKey(section reflect.Type, key string) reflect.Type {
	for field := range section.Fields() {
		if field.Tag.Get("json") == key {
			return field.Type
		}
	}
	return nil
}

// pathsOfKey returns every path at which key is valid, within the value of type t at path.
func pathsOfKey(key, path string, t reflect.Type) (paths []string) {
	switch {
	case t.Kind() == reflect.Slice:
		return pathsOfKey(key, path+"[]", t.Elem())
	case t.Kind() == reflect.Pointer:
		return pathsOfKey(key, path, t.Elem())
	case t.Kind() == reflect.Struct && scalarParser(t) == nil:
		for _, name := range keysOf(t) {
			if name == key {
				paths = append(paths, child(path, name))
			}
			paths = append(paths, pathsOfKey(key, child(path, name), typeOfKey(t, name))...)
		}
	}
	return paths
}
