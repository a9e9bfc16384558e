package config

// Engine says who downloads a pre-pulled image.
type Engine string

// These are the values of images.engine.
const (
	AutoEngine Engine = "auto"
	CRIEngine  Engine = "cri"
)

// PendingPods says whether a held node pre-pulls the images of pending pods that could be scheduled on it.
type PendingPods string

// These are the values of images.pendingPods.
const (
	AutoPendingPods PendingPods = "auto"
	NoPendingPods   PendingPods = "never"
)

// Image is an entry of images.pull. A file may give only the reference, with no keys around it.
type Image struct {
	// The image's reference.
	Image string `json:"image" yaml:"image" jsonschema:"required"`
	// Pull it only on nodes with all these labels.
	NodeSelector map[string]string `json:"nodeSelector" yaml:"nodeSelector,omitempty"`
	// Hold a new node until the image is there.
	Required bool `json:"required" yaml:"required,omitempty"`
	// Pin it for good, so that kubelet's garbage collection never removes it.
	Keep bool `json:"keep" yaml:"keep,omitempty"`
}

// Bare reports whether the entry is only a reference.
func (i Image) Bare() bool { return len(i.NodeSelector) == 0 && !i.Required && !i.Keep }

// MarshalYAML writes an entry that is only a reference as a string.
func (i Image) MarshalYAML() (any, error) {
	type plainImage Image // This type has no MarshalYAML, which would otherwise call itself.
	if i.Bare() {
		return i.Image, nil
	}
	return plainImage(i), nil
}

// ImagesOf returns an entry of images.pull for each reference.
func ImagesOf(refs ...string) (entries []Image) {
	for _, ref := range refs {
		entries = append(entries, Image{Image: ref})
	}
	return entries
}

// For returns the entries of images.pull that are for a node with these labels.
func (im Images) For(labels map[string]string) (entries []Image) {
	for _, entry := range im.Pull {
		if selects(entry.NodeSelector, labels) {
			entries = append(entries, entry)
		}
	}
	return entries
}

// References returns the entries' images.
func References(entries []Image) (refs []string) {
	for _, entry := range entries {
		refs = append(refs, entry.Image)
	}
	return refs
}
