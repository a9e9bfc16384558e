package pull

import (
	"errors"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/nodeinit/nodeinit/internal/background"
	"github.com/nodeinit/nodeinit/internal/images/download"
	"github.com/nodeinit/nodeinit/internal/input"
)

// A fault is a kind of pull failure. Each kind has its own retryPolicy.
type fault int

const (
	transient   fault = iota // the network, DNS, TLS, a 5xx
	interrupted              // containerd went away
	notFound
	denied
	throttled
	permanent // a full disk, a broken archive
)

// classify returns the kind of a failure. It mostly matches the error's text, because CRI has a status code for little other
// than "not found". It matches whole phrases, because a digest or a tag can contain any HTTP status number.
func classify(err error) fault {
	switch code := status.Code(err); {
	case mentionsAny(err, "429 Too Many Requests", "toomanyrequests: "):
		return throttled
	case errors.Is(err, errNoRoom), mentionsAny(err, "no space left on device"):
		return permanent
	case code == codes.NotFound:
		return notFound
	// "failed to authorize" is left out: it also wraps a token server's outage.
	case code == codes.PermissionDenied, code == codes.Unauthenticated,
		mentionsAny(err, "pull access denied", "authorization failed", "401 Unauthorized", "403 Forbidden"):
		return denied
	case notServing(err):
		return interrupted
	default:
		return transient
	}
}

func mentionsAny(err error, phrases ...string) bool {
	return slices.ContainsFunc(phrases, func(p string) bool { return strings.Contains(err.Error(), p) })
}

// mayResume reports whether the failure is known to be unrelated to the partial layers, so that the next attempt can resume
// them.
func mayResume(err error) bool {
	kind := classify(err)
	return kind == interrupted || kind == throttled ||
		mentionsAny(err, "failed to resolve", "failed to do request", "unexpected EOF", "connection reset", "context canceled")
}

// longestRetryAfter is the longest Retry-After for which an image stays in the queue. With a longer one, the pull counts as
// failed.
const longestRetryAfter = 5 * time.Minute

// retryAfter returns the registry's Retry-After, or 0. The header is known only if nodeinit did the download itself.
func retryAfter(err error) time.Duration {
	if throttled, ok := errors.AsType[*download.Throttled](err); ok {
		return throttled.RetryAfter
	}
	return 0
}

// classifyImport returns the kind of a failed import. Only a loss of containerd is worth a retry, because the file will not
// have changed.
func classifyImport(err error) fault {
	if notServing(err) || errdefs.IsUnavailable(err) {
		return interrupted
	}
	return permanent
}

// notServing reports whether err means that CRI is not up. An open socket is not enough: containerd 1.7 answers with a plain
// error while it starts, and a containerd whose CRI plugin is disabled lacks the service until a bootstrap script
// reconfigures it.
func notServing(err error) bool {
	code := status.Code(err)
	return code == codes.Unavailable || code == codes.Unimplemented ||
		code == codes.Unknown && strings.Contains(err.Error(), "server is not initialized yet")
}

// A retryPolicy says how often, and how soon, a pull is tried again after one kind of failure.
type retryPolicy struct {
	// attempts is the number of such failures after which the image is given up.
	attempts int
	// quickAttempts replaces attempts if a person is waiting for the pull, or if only a pending pod wants the image.
	quickAttempts int
	backoff       background.Backoff
}

var retryPolicies = map[fault]retryPolicy{
	transient: {10, 4, background.Backoff{First: 1500 * time.Millisecond, Longest: 90 * time.Second}},
	// The attempts are limited, in case the pull itself is what makes containerd crash.
	interrupted: {10, 10, background.Backoff{First: 150 * time.Millisecond, Longest: 45 * time.Second}},
	// A mirror's 404 can hide an outage of the registry behind it.
	notFound: {3, 1, background.Backoff{First: 7500 * time.Millisecond, Longest: 90 * time.Second}},
	// The image is most likely private, and kubelet will pull it with the pod's secret.
	denied: {2, 1, background.Backoff{First: 15 * time.Second, Longest: 90 * time.Second}},
	// The pauses are long because containerd hides Retry-After, and turns each attempt into five or six requests.
	throttled: {6, 4, background.Backoff{First: time.Minute, Longest: 10 * time.Minute}},
	// Filling the disk again would get pods evicted, and a broken archive stays broken.
	permanent: {attempts: 1, quickAttempts: 1},
}

// pause returns how long to wait after the nth failure of this kind, or false if no attempts are left.
func (f fault) pause(n int, giveUpSooner bool) (time.Duration, bool) {
	policy := retryPolicies[f]
	if n >= policy.attempts || giveUpSooner && n >= policy.quickAttempts {
		return 0, false
	}
	return nthPause(policy.backoff, n), true
}

// nthPause returns the pause after the nth failure. It advances a copy of the back-off, so a job only has to count its failures.
func nthPause(backoff background.Backoff, n int) (pause time.Duration) {
	for range n {
		pause = backoff.Next()
	}
	return pause
}

// urlQuery matches a URL with a query. Registries redirect to signed URLs, whose query is a credential.
var urlQuery = regexp.MustCompile(`(https?://[^\s"?]+)\?[^\s"]+`)

// printable makes an error's text safe for a log and a terminal. A registry may have written part of the text.
func printable(text string) string {
	text = urlQuery.ReplaceAllString(text, "$1")
	text = input.Plain(text)
	// containerd puts the cause last, after naming the image several times.
	const keep = 300
	if len(text) > 2*keep {
		text = strings.ToValidUTF8(text[:keep]+" ... "+text[len(text)-keep:], "")
	}
	return text
}

func describe(err error) string { return printable(status.Convert(err).Message()) }
