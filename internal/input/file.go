package input

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	kubeyaml "sigs.k8s.io/yaml"
)

// UTF8 converts text to UTF-8 according to its byte order mark, if it has one. Invalid bytes become U+FFFD.
func UTF8(data []byte) []byte {
	text, _, _ := transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), data) // The decoders replace what they cannot read.
	return text
}

// MaxFileSize is the size of the largest file that ReadFile reads.
const MaxFileSize = 1 << 20

// ReadFile returns a small regular file as UTF-8. Its errors leave out the path, for the caller to name.
func ReadFile(path string) ([]byte, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, WithoutPath(err)
	}
	if !info.Mode().IsRegular() || info.Size() > MaxFileSize {
		return nil, errors.New("it must be a regular file of at most 1 MiB")
	}
	data, err := os.ReadFile(path)
	return UTF8(data), WithoutPath(err)
}

// WithoutPath returns the cause of a failed file operation, without the operation and the path.
func WithoutPath(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}

// FirstDocument converts the first YAML or JSON document that is not empty to JSON. If all are empty, it returns null.
func FirstDocument(text []byte) ([]byte, error) {
	// The whole text is tried first, so that an error has the file's line numbers.
	out, err := toJSON(text)
	documents := utilyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(text)))
	for err == nil && string(out) == "null" {
		if text, err = documents.Read(); errors.Is(err, io.EOF) {
			return out, nil
		} else if err == nil {
			out, err = toJSON(text)
		}
	}
	return out, err
}

// toJSON converts YAML to JSON. JSON is returned unchanged, because the YAML library cannot read two of JSON's escapes: \/
// and surrogate pairs.
func toJSON(text []byte) ([]byte, error) {
	if json.Valid(text) {
		return text, nil
	}
	return kubeyaml.YAMLToJSON(text)
}

// YAMLFix returns the likely fix for a YAML syntax error with this message.
func YAMLFix(text []byte, message string) string {
	switch {
	case bytes.HasPrefix(text, []byte("```")), bytes.Contains(text, []byte("\n```")):
		return "remove the ``` lines around the text"
	case bytes.ContainsRune(text, '\u00a0'):
		return "replace each no-break space (U+00A0) with a plain one"
	case strings.Contains(message, "anchor"), strings.Contains(message, "alphabetic or numeric"):
		return "quote a value that starts with * or &, and define an anchor before its alias"
	case strings.Contains(message, "tab character"), strings.Contains(message, "cannot start any token"):
		return "indent with spaces, not tabs, and quote a value that starts with @, % or `"
	case strings.Contains(message, "control characters"):
		return "remove them, and save the file as UTF-8"
	case strings.Contains(message, "excessive aliasing"):
		return "use fewer aliases"
	}
	return "check the indentation, quotes and brackets from here on"
}
