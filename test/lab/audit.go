package lab

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const (
	auditFile = "audit.log"
	// The control plane and the tests are in system:masters. What is left is what the nodes do.
	auditPolicy = `apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - {level: None, userGroups: ["system:masters"]}
  - {level: Metadata}
`
)

// AuditEvent is one request that the API server answered.
type AuditEvent struct {
	ID         string `json:"auditID"`
	Verb       string
	RequestURI string
	UserAgent  string
	SourceIPs  []string
	User       struct {
		Username string
		Extra    map[string][]string
	}
	ObjectRef struct{ Resource, Subresource, Namespace, Name string }
	Status    struct{ Code int } `json:"responseStatus"`
	At        time.Time          `json:"requestReceivedTimestamp"`
}

// Node names the node whose credentials, or whose pod's token, made the request.
func (e AuditEvent) Node() string {
	if names := e.User.Extra["authentication.kubernetes.io/node-name"]; len(names) > 0 {
		return names[0]
	}
	return strings.TrimPrefix(e.User.Username, "system:node:")
}

// AuditFilter picks requests. Its zero value picks all.
type AuditFilter struct {
	// UserAgent is a prefix, such as "nodeinit/".
	UserAgent string
	// Node is where the request came from, under whichever identity.
	Node *Node
}

func (f AuditFilter) picks(event AuditEvent) bool {
	// An address may have been another node's earlier.
	fromNode := f.Node == nil || slices.Contains(event.SourceIPs, f.Node.IP) && event.At.After(f.Node.created)
	return fromNode && strings.HasPrefix(event.UserAgent, f.UserAgent)
}

// Audit returns the requests so far, but for administrators'. A watch counts once, from its start.
func (c *Cluster) Audit(filter AuditFilter) ([]AuditEvent, error) {
	log, err := os.ReadFile(filepath.Join(c.dir, auditFile))
	if err != nil {
		return nil, err
	}
	var address string
	if filter.Node != nil {
		address = `"` + filter.Node.IP + `"`
	}
	var events []AuditEvent
	seen := map[string]bool{}
	for line := range bytes.Lines(log) {
		if !bytes.HasSuffix(line, []byte("\n")) || !bytes.Contains(line, []byte(filter.UserAgent)) || !bytes.Contains(line, []byte(address)) {
			continue // Still being written, or not worth decoding.
		}
		var event AuditEvent
		if err := json.Unmarshal(line, &event); err != nil {
			return nil, fmt.Errorf("cannot read the audit log: %w", err)
		}
		if filter.picks(event) && !seen[event.ID] {
			seen[event.ID] = true
			events = append(events, event)
		}
	}
	return events, nil
}

// Auditee is an administrator whose requests are in the audit log.
const Auditee = "auditee"

// AuditeeKubeconfig makes that user, and returns the path of its kubeconfig.
func (c *Cluster) AuditeeKubeconfig(ctx context.Context) (string, error) {
	path := filepath.Join(c.dir, Auditee+".conf")
	kubeconfig, err := c.UserKubeconfig(ctx, Auditee, Auditee)
	_, bindErr := c.Kubectl(ctx, "create", "clusterrolebinding", Auditee, "--clusterrole=cluster-admin", "--user="+Auditee)
	return path, errors.Join(err, bindErr, os.WriteFile(path, []byte(kubeconfig), 0o600))
}
