package config

// Engine says who downloads a pre-pulled image.
type Engine string

// The choices for the engine.
const (
	AutoEngine Engine = "auto"
	CRIEngine  Engine = "cri"
)

// PendingPods says whether a held node looks for the pods that may come to it.
type PendingPods string

// The choices for pending pods.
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

// plainImage has no methods, so the library treats it as any section.
type plainImage Image

// Bare reports whether the entry is only a reference.
func (i Image) Bare() bool { return len(i.NodeSelector) == 0 && !i.Required && !i.Keep }

func (i Image) MarshalYAML() (any, error) {
	if i.Bare() {
		return i.Image, nil
	}
	return plainImage(i), nil
}

// ImagesOf makes an entry of each reference.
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
