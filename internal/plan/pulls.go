package plan

// Pulls is what a node should pre-pull.
type Pulls struct {
	// Start is false while something must pass before the first pull.
	Start bool
	// Images has the most urgent first.
	Images []Image
	Pins   Pins
}

// An Image is one to pre-pull.
type Image struct {
	Ref string
	// Secrets are the pull secrets to try, as namespace/name.
	Secrets []string
}

// Pins says which of the pre-pulled images are to be kept from kubelet's garbage collection.
type Pins struct {
	Keep bool
	// Used are those that no longer need it, since their pods have run.
	Used []string
}
