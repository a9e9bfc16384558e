// Package download brings an image's layers into containerd's content store, several ranges at a time.
//
// It unpacks nothing and makes no image. containerd verifies each layer as it is committed, and a pull through CRI then
// finds it there. So whatever is left undone here, for whatever reason, is simply done by that pull.
//
// It runs in a child process, with containerd's environment. Its memory and its locks end with that process.
package download

import (
	"net/http"
	"time"

	"github.com/nodeinit/nodeinit/internal/images/credentials"
)

// A Request is for one image.
type Request struct {
	// Image is a normalized reference.
	Image string
	// Auths are tried in order. With none, the download is anonymous.
	Auths []credentials.Auth
	// Lease must exist, and keeps what is downloaded.
	Lease string
	// First has it get its streams before the images without. Otherwise the largest does.
	First bool
	// ForPod says that a pod waits for this image alone. Of such images, the smallest comes first.
	ForPod bool
	Settings
}

// Settings are those of containerd that bear on a download.
type Settings struct {
	Socket, Snapshotter string
	// Major and Minor are containerd's version.
	Major, Minor uint
	// ImageDir is on the disk that holds the images. Ranges that arrive before their turn wait there, in files with no name.
	ImageDir string
	// HostDirs hold hosts.toml files. Those in UnsureHostDirs may or may not be read, depending on containerd's version.
	HostDirs, UnsureHostDirs []string
	Headers                  http.Header
}

// Throttled is a registry's 429. Pulling through CRI instead would only add to the requests.
type Throttled struct {
	Host string
	// RetryAfter is 0 if the registry named no time.
	RetryAfter time.Duration
}

func (e *Throttled) Error() string { return e.Host + " answers 429 Too Many Requests" }
