package specs

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
)

// weight is what it would take to decode an object, which its size does not tell: the three bytes "{},"
// become a container of 400, and Kubernetes' parser works out a quantity of 1e-999999999 digit by digit.
type weight struct {
	// items counts the keys and list items, and bytes is about what they take once decoded.
	items, bytes int
	// wild is the key of a quantity that has no sensible size.
	wild string
}

// keyBytes is what an entry takes in a map of strings.
const keyBytes = 32

// itemBytes is about the most that an item takes in the list under key.
func itemBytes(key string) int {
	switch key {
	case "containers", "initContainers", "ephemeralContainers", "volumes",
		"containerStatuses", "initContainerStatuses", "ephemeralContainerStatuses":
		return 448
	}
	return 96
}

var wildQuantity = regexp.MustCompile(`[eE][-+]?\d{3}|\d{100}`)

// isQuantity reports whether a Pod or a DaemonSet has a quantity under key, which is under parent.
func isQuantity(parent, key string) bool {
	return slices.Contains([]string{"sizeLimit", "divisor", "quantity"}, key) ||
		slices.Contains([]string{"limits", "requests", "overhead", "allocatedResources"}, parent)
}

// weigh takes valid JSON, in which no token fails.
func weigh(object []byte) (w weight) {
	tokens := json.NewDecoder(bytes.NewReader(object))
	tokens.UseNumber()
	w.add(tokens, "", "")
	return w
}

func (w *weight) add(tokens *json.Decoder, parent, key string) {
	token, _ := tokens.Token()
	open, ok := token.(json.Delim)
	if !ok {
		if isQuantity(parent, key) && wildQuantity.MatchString(fmt.Sprint(token)) {
			w.wild = parent + "." + key
		}
		return
	}
	for w.items <= maxItems && tokens.More() {
		w.items++
		if open == '[' {
			w.bytes += itemBytes(key)
			w.add(tokens, parent, key)
		} else {
			w.bytes += keyBytes
			name, _ := tokens.Token()
			w.add(tokens, key, fmt.Sprint(name))
		}
	}
	_, _ = tokens.Token()
}
