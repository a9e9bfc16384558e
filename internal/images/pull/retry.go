package pull

import (
	"errors"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/nodeinit/nodeinit/internal/images/download"
	"github.com/nodeinit/nodeinit/internal/input"
)

// fault is a kind of failed pull. Each kind has a budget of its own.
type fault int

const (
	transient   fault = iota // the network, DNS, TLS, a 5xx
	interrupted              // containerd went away
	notFound
	denied
	throttled
	hopeless // a full disk, a broken archive
)

// classify goes mostly by text, since CRI gives a code for little else than "not found".
// It matches whole phrases because a digest or a tag can contain any status number.
func classify(err error) fault {
	switch code := status.Code(err); {
	case says(err, "429 Too Many Requests", "toomanyrequests: "):
		return throttled
	case errors.Is(err, errNoRoom), says(err, "no space left on device"):
		return hopeless
	case code == codes.NotFound:
		return notFound
	// "failed to authorize" is left out: it also wraps a token server's outage.
	case code == codes.PermissionDenied, code == codes.Unauthenticated,
		says(err, "pull access denied", "authorization failed", "401 Unauthorized", "403 Forbidden"):
		return denied
	case notServing(err):
		return interrupted
	default:
		return transient
	}
}

func says(err error, phrases ...string) bool {
	return slices.ContainsFunc(phrases, func(p string) bool { return strings.Contains(err.Error(), p) })
}

// mayResume reports whether a failure is known to have nothing to do with the bytes that the pull went on from.
func mayResume(err error) bool {
	kind := classify(err)
	return kind == interrupted || kind == throttled ||
		says(err, "failed to resolve", "failed to do request", "unexpected EOF", "connection reset", "context canceled")
}

// longestRetryAfter is the longest that an image stays in the queue for. After that, it counts as failed.
const longestRetryAfter = 5 * time.Minute

// retryAfter is known only where nodeinit downloads.
func retryAfter(err error) time.Duration {
	if throttled, ok := errors.AsType[*download.Throttled](err); ok {
		return throttled.RetryAfter
	}
	return 0
}

// classifyImport tries an archive again only if containerd went away: the file will not have changed.
func classifyImport(err error) fault {
	if notServing(err) || errdefs.IsUnavailable(err) {
		return interrupted
	}
	return hopeless
}

// notServing says whether err means that CRI is not up. An open socket is not enough: containerd 1.7
// answers with a plain error while it starts, and one whose CRI plugin is disabled lacks the
// service until a bootstrap script reconfigures it.
func notServing(err error) bool {
	code := status.Code(err)
	return code == codes.Unavailable || code == codes.Unimplemented ||
		code == codes.Unknown && strings.Contains(err.Error(), "server is not initialized yet")
}

// budget returns how many failures of this kind end an image's pre-pull, and the first and the longest pause.
func (f fault) budget() (failures int, first, longest time.Duration) {
	switch f {
	case interrupted: // Bounded, in case it is the pull that makes containerd crash.
		return 10, 100 * time.Millisecond, 30 * time.Second
	case notFound: // A mirror's 404 can hide an outage of the registry behind it.
		return 3, 5 * time.Second, time.Minute
	case denied: // Most likely a private image, which kubelet pulls with the pod's secret.
		return 2, 10 * time.Second, time.Minute
	case throttled: // containerd hides Retry-After, and turns each attempt into five or six requests.
		return 6, 30 * time.Second, 5 * time.Minute
	case hopeless: // Filling the disk again would only get pods evicted.
		return 1, 0, 0
	default:
		return 10, time.Second, time.Minute
	}
}

// pause returns how long to wait after the nth failure of this kind, or false when the budget is spent.
func (f fault) pause(n int, impatient bool) (time.Duration, bool) {
	failures, first, longest := f.budget()
	switch {
	case impatient && (f == notFound || f == denied):
		failures = 1
	case impatient && (f == transient || f == throttled):
		failures = 4
	}
	if n >= failures {
		return 0, false
	}
	// Nodes that booted together must not retry together.
	d := min(first<<(n-1), longest)
	return d/2 + rand.N(d), true
}

// printable makes an error's text, part of which a registry wrote, fit for a log and a terminal.
func printable(text string) string {
	// Registries redirect to signed URLs, whose query is a credential.
	text = regexp.MustCompile(`(https?://[^\s"?]+)\?[^\s"]+`).ReplaceAllString(text, "$1")
	text = input.Plain(text)
	// containerd puts the cause last, after naming the image several times.
	const keep = 300
	if len(text) > 2*keep {
		text = strings.ToValidUTF8(text[:keep]+" ... "+text[len(text)-keep:], "")
	}
	return text
}

func describe(err error) string { return printable(status.Convert(err).Message()) }
