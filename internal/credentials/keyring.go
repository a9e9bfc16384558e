// Package credentials finds registry credentials as kubelet does.
package credentials

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
)

// Auth is one credential for a registry.
type Auth struct{ Username, Password, IdentityToken, RegistryToken string }

// Sources are kubelet's settings.
type Sources struct {
	ProviderConfig, ProviderBinDir, RootDir, Home, WorkDir string
	Env                                                    []string
}

// Keyring holds the node's credentials.
type Keyring struct{}

// New returns a keyring.
func New(Sources) *Keyring { return &Keyring{} }

// Lookup is not implemented yet.
func (*Keyring) Lookup(context.Context, string) ([]Auth, error) { return nil, errors.ErrUnsupported }

// FromSecret is not implemented yet.
func FromSecret(*corev1.Secret, string) ([]Auth, error) { return nil, errors.ErrUnsupported }
