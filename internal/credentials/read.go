package credentials

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
)

// maxSize bounds a file and a plugin's answer. It is also the most that a Secret can hold.
const maxSize = 1 << 20

var bom = []byte("\ufeff")

// readFile leaves the path out of its errors, for the caller to name.
func readFile(path string) ([]byte, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, withoutPath(err)
	}
	if !info.Mode().IsRegular() || info.Size() > maxSize {
		return nil, errors.New("it must be a regular file of at most 1 MiB")
	}
	data, err := os.ReadFile(path)
	return bytes.TrimPrefix(data, bom), withoutPath(err)
}

func withoutPath(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}

// decodeJSON says where a mistake is but, unlike encoding/json, not what stands there.
func decodeJSON[T any](data []byte, into *T) error {
	err := json.Unmarshal(data, into)
	if err == nil {
		return nil
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("line %d is not valid JSON", 1+bytes.Count(data[:max(syntax.Offset-1, 0)], []byte("\n")))
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && wrong.Field != "" {
		return fmt.Errorf("%s: the value has the wrong type", wrong.Field)
	}
	return errors.New("it must be a mapping, with the keys that kubelet expects")
}
