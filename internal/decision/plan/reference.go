package plan

import (
	_ "crypto/sha256" // The reference parser accepts only digests whose hash is linked in.
	_ "crypto/sha512"
	"fmt"

	"github.com/distribution/reference"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/text/plain"
)

// Normalize returns the name under which containerd records ref.
func Normalize(ref string) (string, error) {
	named, err := reference.ParseDockerRef(ref)
	if err != nil {
		// The parser's error may repeat the reference.
		return "", fmt.Errorf("cannot read the image reference %.300q: %.300s", ref, plain.Text(err.Error()))
	}
	return named.String(), nil
}

// alwaysPulled reports whether a container's pull policy is Always, or will be once the API server has defaulted it.
func alwaysPulled(c *corev1.Container) bool {
	if c.ImagePullPolicy != "" {
		return c.ImagePullPolicy == corev1.PullAlways
	}
	named, err := reference.ParseNormalizedNamed(c.Image)
	if err != nil {
		return false
	}
	tagged, ok := reference.TagNameOnly(named).(reference.Tagged)
	return ok && tagged.Tag() == "latest"
}
