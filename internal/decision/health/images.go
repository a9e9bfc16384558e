package health

import (
	"github.com/nodeinit/nodeinit/internal/decision/pods"
	"github.com/nodeinit/nodeinit/internal/decision/waits"
)

// images judges each image that the config requires of a node with these labels.
func (e *evaluation) images() (verdicts []Verdict) {
	judged := map[string]bool{}
	for _, entry := range e.cfg.Images.For(e.seen.Labels()) {
		name, _ := pods.NormalizeImage(entry.Image) // The config has checked it.
		if !entry.Required || judged[name] {
			continue
		}
		judged[name] = true
		v := pass()
		if image := e.seen.Images[name]; !image.Current {
			if image.Reason != "" {
				image.Reason = "has not been pulled: " + image.Reason
			}
			v = fail(waits.Reason{Code: waits.NoImage, Problem: image.Problem})
		}
		verdicts = append(verdicts, v.about(waits.Image.Of(name)))
	}
	return verdicts
}
