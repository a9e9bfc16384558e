package gate

import (
	"slices"

	"github.com/nodeinit/nodeinit/internal/plan"
)

// decidePulls puts last the images of DaemonSets that get no pod until the release.
func (d *decision) decidePulls() {
	if !d.pullsMayStart() {
		return
	}
	var first, later []string
	for _, ds := range d.landing {
		if images := plan.Images(&ds.Spec.Template.Spec); plan.Tolerates(ds, d.holdingTaint()) {
			first = append(first, images...)
		} else {
			later = append(later, images...)
		}
	}
	d.Images = slices.Concat(d.cfg.Images.Pull, first, later)
}
