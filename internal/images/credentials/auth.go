package credentials

import (
	"fmt"
	"io"
)

// Auth is one credential for a registry. It prints as a placeholder through fmt, slog and encoding/json. fmt calls no
// methods on unexported fields, so a struct that may be printed must hold an unexported Auth by pointer.
//
// Kubelet takes only a user name and a password from every source, so this package leaves the tokens empty.
type Auth struct{ Username, Password, IdentityToken, RegistryToken string }

// The user name is hidden too: some registries take a token in its place.
const redacted = "[redacted]"

// Format hides the credential from fmt.
func (Auth) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, redacted) }

// MarshalText hides the credential from encoders and slog's handlers, also within a slice or a struct.
func (Auth) MarshalText() ([]byte, error) { return []byte(redacted), nil }
