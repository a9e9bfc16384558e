package credentials

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// maxSize bounds a plugin's answer. It is also the most that a Secret can hold.
const maxSize = 1 << 20

// decodeJSON is json.Unmarshal with errors that say where a mistake is, but never quote the input.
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
	if strings.HasPrefix(err.Error(), "time: ") {
		return errors.New("a duration is not valid; write it as 10m")
	}
	return errors.New("it must be a mapping, with the keys that kubelet expects")
}
