package api

import "time"

// Pull describes the pre-pull of one image, or the import of one archive. Its JSON is a public format.
type Pull struct {
	// Image is a normalized reference, or an archive's path.
	Image    string    `json:"image"`
	Archive  bool      `json:"archive,omitempty"`
	State    PullState `json:"state"`
	Attempts int       `json:"attempts"`
	Started  time.Time `json:"started,omitzero"`  // when the first attempt began
	Finished time.Time `json:"finished,omitzero"` // when the state became final
	Error    string    `json:"error,omitempty"`   // why it failed, or why it is still queued
	// Reason says why it is pulled, and Used that a pod on the node has named it.
	Reason PullReason `json:"reason,omitempty"`
	Used   bool       `json:"used,omitempty"`
	// LayersOnly says that nodeinit makes no image of it, and leaves that to kubelet's own pull.
	LayersOnly bool `json:"layersOnly,omitempty"`
	// Engine says who downloaded the layers in the last attempt, and EngineReason why that was not nodeinit.
	Engine       Engine `json:"engine,omitempty"`
	EngineReason string `json:"engineReason,omitempty"`
	Progress
}

// An Engine downloads layers.
type Engine string

// The engines.
const (
	OwnEngine Engine = "nodeinit"
	CRIEngine Engine = "cri"
)

// Progress counts compressed bytes. Size is 0 until it is known.
type Progress struct {
	Downloaded int64 `json:"downloaded,omitempty"`
	Size       int64 `json:"size,omitempty"`
}

// PullState is how far a pull has come.
type PullState string

// The states. The last three are final.
const (
	PullQueued  PullState = "queued" // waits for a slot, for containerd or for its next attempt
	Pulling     PullState = "pulling"
	PullPresent PullState = "present" // was there already
	Pulled      PullState = "pulled"
	PullFailed  PullState = "failed" // left to kubelet
)

// Final reports whether nothing more will be done for the image.
func (s PullState) Final() bool { return s != PullQueued && s != Pulling }
