// Package download fetches an image's layers into containerd's content store, with several HTTP range requests at a time.
//
// It unpacks nothing and creates no image. containerd verifies each layer when it is committed, and a CRI pull then finds
// the layer in the store. That pull also downloads whatever this package has left undone, for any reason.
//
// The downloads run in a child process with containerd's environment. Their memory and their locks are freed when that
// process ends.
package download

import (
	"net/http"
	"time"

	"github.com/nodeinit/nodeinit/internal/images/credentials"
)

// A Request asks for the download of one image.
type Request struct {
	// Image is a normalized reference.
	Image string
	// Auths are tried in order. With none, the download is anonymous.
	Auths []credentials.Auth
	// Lease is the ID of an existing containerd lease, which protects the downloaded data from garbage collection.
	Lease string
	// First gives this image its streams before all images that lack First. Among equals, the largest image goes first.
	First bool
	// ForPod is true if a bound pod is waiting for this image. Among such images, the smallest goes first.
	ForPod bool
	Settings
}

// Settings are the settings of containerd that affect a download.
type Settings struct {
	Socket, Snapshotter string
	// Major and Minor are containerd's version.
	Major, Minor uint
	// ImageDir is a directory on the disk that holds the images. Ranges that arrive out of order wait there, in O_TMPFILE
	// files.
	ImageDir string
	// HostDirs are the directories of hosts.toml files. Whether containerd reads UnsureHostDirs depends on its version.
	HostDirs, UnsureHostDirs []string
	Headers                  http.Header
}

// Throttled is the error for a registry's 429. The caller must not fall back to a CRI pull, which would only send more
// requests.
type Throttled struct {
	Host string
	// RetryAfter is 0 if the registry named no time.
	RetryAfter time.Duration
}

func (e *Throttled) Error() string { return e.Host + " answers 429 Too Many Requests" }
