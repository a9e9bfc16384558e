package prepull

import (
	"time"

	"github.com/nodeinit/nodeinit/internal/decision/plan"
)

// Status describes the pre-pull of one image, or the import of one archive. Its JSON is a public format.
type Status struct {
	// Image is a normalized reference, or an archive's path.
	Image    string    `json:"image"`
	Archive  bool      `json:"archive,omitempty"`
	State    State     `json:"state"`
	Attempts int       `json:"attempts"`
	Started  time.Time `json:"started,omitzero"`  // when the first attempt began
	Finished time.Time `json:"finished,omitzero"` // when the state became final
	Error    string    `json:"error,omitempty"`   // why it failed, or why it is still queued
	// Reason says why it is pulled, and Used that a pod on the node has named it.
	Reason plan.Reason `json:"reason,omitempty"`
	Used   bool        `json:"used,omitempty"`
	// LayersOnly says that nodeinit makes no image of it, and leaves that to kubelet's own pull.
	LayersOnly bool `json:"layersOnly,omitempty"`
	// Engine is who brought the layers in the last attempt, and EngineReason why that was not nodeinit.
	Engine       Engine `json:"engine,omitempty"`
	EngineReason string `json:"engineReason,omitempty"`
	Progress
}

// An Engine downloads layers.
type Engine string

// The engines.
const (
	OwnEngine Engine = "nodeinit"
	CRI       Engine = "cri"
)

// Progress counts compressed bytes. Size is 0 until it is known.
type Progress struct {
	Downloaded int64 `json:"downloaded,omitempty"`
	Size       int64 `json:"size,omitempty"`
}

// State is how far a pull has come.
type State string

// The states. The last three are final.
const (
	Queued  State = "queued" // waits for a slot, for containerd or for its next attempt
	Pulling State = "pulling"
	Present State = "present" // was there already
	Pulled  State = "pulled"
	Failed  State = "failed" // left to kubelet
)

// Final reports whether nothing more will be done for the image.
func (s State) Final() bool { return s != Queued && s != Pulling }
