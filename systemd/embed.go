// Package systemd holds nodeinit's unit file, so that the binary can install it.
package systemd

import _ "embed"

// Unit is nodeinit.service for a binary in /usr/local/bin and the default config.
//
//go:embed nodeinit.service
var Unit string
