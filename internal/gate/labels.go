package gate

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"maps"
	"math"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/manifests"
)

// A PendingLabel is one of rolloutLabels whose time has not come.
type PendingLabel struct {
	Key, Value string
	At         Instant
}

// decideLabels gives a new node all of rolloutLabels, and a working one each at a moment of its own.
func (d *decision) decideLabels() {
	before, node := d.boot.Rollouts, d.seen.Node
	// Until the Node has been recognised, this may be a working node that is new only to nodeinit.
	if node == nil || (!d.boot.Admitted && d.round.Cause == "") || len(d.cfg.RolloutLabels)+len(before) == 0 {
		return
	}
	d.Labels, d.boot.Rollouts = map[string]string{}, map[string]Instant{}
	for _, label := range d.cfg.RolloutLabels {
		pair := label.Key + "=" + label.Value
		since := cmp.Or(before[pair], d.now)
		d.boot.Rollouts[pair] = since
		at := since.Add(share(label.Spread, node.Name+" "+pair))
		if value, set := node.Labels[label.Key]; !d.Saved.Released || (set && value == label.Value) || d.reached(at) {
			d.Labels[label.Key] = label.Value
		} else {
			d.Pending = append(d.Pending, PendingLabel{label.Key, label.Value, at})
		}
	}
}

// labelled is the node as it will be once nodeinit has labelled it.
func (d *decision) labelled(node *corev1.Node) *corev1.Node {
	with := *node
	with.Labels = map[string]string{manifests.PhaseLabel: string(Holding)}
	maps.Copy(with.Labels, node.Labels)
	for _, label := range d.cfg.RolloutLabels {
		if !d.Saved.Released {
			with.Labels[label.Key] = label.Value
		}
	}
	return &with
}

// share picks a part of whole that follows from seed alone, and is spread evenly over seeds however alike they are.
func share(whole time.Duration, seed string) time.Duration {
	sum := sha256.Sum256([]byte(seed))
	return time.Duration(float64(whole) * float64(binary.BigEndian.Uint32(sum[:])) / math.MaxUint32)
}
