package kubelet

import (
	"cmp"
	"maps"
	"math"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
)

// Eviction has kubelet's thresholds by signal, such as "imagefs.available": "15%".
type Eviction struct {
	// Hard is nil if kubelet uses its defaults. Setting one signal drops the defaults of the other signals, unless
	// MergeDefaults is set.
	Hard          map[string]string `json:"hard,omitempty"`
	Soft          map[string]string `json:"soft,omitempty"`
	MergeDefaults bool              `json:"mergeDefaults,omitempty"`
}

// DiskLimit returns how full the image disk can get before kubelet removes images or evicts pods: the highest percentage
// used, and the fewest bytes free. The nodefs thresholds count too, because nodefs is usually the same disk.
func (s Settings) DiskLimit() (percent int, free int64) {
	percent, free = s.firstThreshold(map[string]string{"imagefs.available": "15%", "nodefs.available": "10%"})
	return min(percent, cmp.Or(s.ImageGCHighPercent, defaultImageGCHigh)), free
}

// InodeLimit is DiskLimit for inodes.
func (s Settings) InodeLimit() (percent int, free int64) {
	return s.firstThreshold(map[string]string{"imagefs.inodesFree": "5%", "nodefs.inodesFree": "5%"})
}

func (s Settings) firstThreshold(defaults map[string]string) (percent int, free int64) {
	percent = 100
	for signal, byDefault := range defaults {
		hard, set := s.Eviction.Hard[signal]
		if !set && (s.Eviction.Hard == nil || s.Eviction.MergeDefaults) {
			hard = byDefault
		}
		// Kubelet treats 100% as no threshold. It does not start with an invalid threshold, so such a threshold is ignored
		// here.
		for _, threshold := range []string{hard, s.Eviction.Soft[signal]} {
			number, relative := strings.CutSuffix(threshold, "%")
			if share, err := strconv.ParseFloat(number, 64); relative && err == nil && share > 0 && share < 100 {
				percent = min(percent, max(1, 100-int(math.Ceil(share))))
			} else if amount, err := resource.ParseQuantity(threshold); err == nil {
				free = max(free, amount.Value())
			}
		}
	}
	return percent, free
}

// merge applies a drop-in as kubelet does: key by key, after the defaults have been filled in.
func (e *Eviction) merge(dropIn Eviction) {
	e.MergeDefaults = e.MergeDefaults || (e.Hard == nil && dropIn.Hard != nil)
	e.Hard, e.Soft = mergeThresholds(e.Hard, dropIn.Hard), mergeThresholds(e.Soft, dropIn.Soft)
}

func mergeThresholds(earlier, later map[string]string) map[string]string {
	if earlier == nil {
		return later
	}
	maps.Copy(earlier, later)
	return earlier
}

// setThresholds reads a flag such as imagefs.available<15%,nodefs.available<1Gi. It replaces the config's map.
func setThresholds(field *map[string]string) func(string) error {
	given := map[string]string{}
	return func(list string) error {
		for pair := range strings.SplitSeq(list, ",") {
			if signal, threshold, ok := strings.Cut(pair, "<"); ok {
				given[strings.TrimSpace(signal)] = strings.TrimSpace(threshold)
			}
		}
		*field = given
		return nil
	}
}
