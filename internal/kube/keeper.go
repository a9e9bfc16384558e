package kube

import (
	"context"
	"math/rand/v2"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/background"
)

// A Keeper takes one of a pool's Leases when asked to, renews it, and gives it back. At rest it sends nothing.
// Only the agent's loop may call its methods.
type Keeper struct {
	worker  *background.Worker[leaseRequest, Claim]
	request leaseRequest
}

// Interest is what a node wants of a pool.
type Interest int

// The interests.
const (
	None Interest = iota
	// Leftover is for a node that may still hold a Lease from an earlier boot or process. The Lease is given back when the interest ends.
	Leftover
	Hold
	// HoldForDrain makes the Lease outlast the node by an hour.
	HoldForDrain
)

type leaseRequest struct {
	interest Interest
	tokenPod *corev1.Pod
	// term grows each time that the node stops wanting the Lease. A claim from an earlier term may have been given back since.
	term int
}

// A Claim is where a node stands with a pool.
type Claim struct {
	Held bool
	// Lasting says that the Lease is held as for HoldForDrain.
	Lasting bool
	// Full says that other nodes hold all of the pool's Size.
	Full bool
	Size int
	// Err is why the last request failed.
	Err error

	// expiring says that another node's Lease will be free after lastChance.
	expiring bool
	// heldUntil is when other nodes may take the Lease, unless it is renewed.
	heldUntil time.Time
	term      int
}

// StartKeeper starts a Keeper. When ctx ends, a Lease stays taken, until the next agent finds it or it expires.
func (c *Client) StartKeeper(ctx context.Context, pool api.Pool, changed func()) *Keeper {
	h := &leaseHolder{
		client: c, pool: pool, sightings: map[string]sighting{}, expiry: time.AfterFunc(leaseLife, changed),
		waiting: background.Backoff{First: 5 * time.Second, Longest: 90 * time.Second},
		retry:   background.Backoff{First: 500 * time.Millisecond, Longest: lastChance / 2},
	}
	// The whole fleet may wait to taint, but only the few nodes that are tainted wait to drain.
	if pool == api.DrainPool {
		h.waiting.Longest = 20 * time.Second
	}
	h.expiry.Stop()
	return &Keeper{worker: background.Start(ctx, changed, h.step)}
}

// Want says whether the node should hold a Lease, and gives the pod to which the token for that is bound.
func (k *Keeper) Want(interest Interest, tokenPod *corev1.Pod) {
	if interest < Hold && k.request.interest >= Hold {
		k.request.term++
	}
	k.request.interest, k.request.tokenPod = interest, TokenRef(tokenPod)
	k.worker.Set(k.request)
}

// Claim returns how things stand now.
func (k *Keeper) Claim() Claim {
	claim := k.worker.Result()
	if claim.term != k.request.term {
		return Claim{}
	}
	claim.Held = claim.Held && time.Now().Before(claim.heldUntil)
	return claim
}

// A leaseHolder is what a Keeper's worker remembers between steps.
type leaseHolder struct {
	client    *Client
	pool      api.Pool
	request   leaseRequest
	sightings map[string]sighting
	// waiting paces the requests for a Lease, and retry the renewals that have failed.
	waiting, retry background.Backoff
	// mayHoldUntil goes by what was asked, not by the replies: a request can take effect and lose its reply.
	mayHoldUntil time.Time
	// expiry wakes the loop when a Lease that could not be renewed stops counting.
	expiry *time.Timer
}

func (h *leaseHolder) step(ctx context.Context, request leaseRequest, last Claim) (Claim, time.Duration) {
	if request.interest != h.request.interest || h.request.tokenPod == nil && request.tokenPod != nil {
		h.waiting.Reset()
	}
	if h.request = request; last.term != request.term {
		last = Claim{term: request.term}
	}
	if request.interest == None {
		return last, h.giveBack(ctx)
	}
	h.mayHoldUntil = time.Now().Add(drainedLife)
	if request.interest == Leftover {
		return last, background.Idle
	}

	heldUntil := time.Now().Add(leaseLife)
	claim, err := h.take(ctx)
	if err != nil {
		return h.afterFailure(last, err)
	}
	switch claim.heldUntil, claim.term = heldUntil, request.term; {
	case claim.Held:
		h.retry.Reset()
		h.expiry.Reset(time.Until(heldUntil))
		return claim, leaseLife/4 + rand.N(leaseLife/12)
	case claim.expiring:
		return claim, lastChance + rand.N(lastChance/3)
	}
	return claim, h.waiting.Next()
}

// afterFailure keeps what was known. A node that was the holder when it last heard retries fast, however long ago that was.
func (h *leaseHolder) afterFailure(last Claim, err error) (Claim, time.Duration) {
	clear(h.sightings)
	if apierrors.IsConflict(err) {
		return last, RetryAfter(err) + h.retry.Next()
	}
	if last.Err = err; last.Held {
		return last, RetryAfter(err) + h.retry.Next()
	}
	return last, RetryAfter(err) + h.waiting.Next()
}

func (h *leaseHolder) giveBack(ctx context.Context) (pause time.Duration) {
	if time.Now().Before(h.mayHoldUntil) {
		if err := h.client.GiveBack(ctx, h.pool, h.request.tokenPod); err != nil {
			return RetryAfter(err) + h.waiting.Next()
		}
	}
	h.mayHoldUntil = time.Time{}
	return background.Idle
}

// take renews the node's Lease, or takes a free one.
func (h *leaseHolder) take(ctx context.Context) (Claim, error) {
	pod := h.request.tokenPod
	leases, err := h.client.listLeases(ctx, h.pool, pod)
	if err != nil {
		return Claim{}, err
	}
	size, err := h.client.poolSize(ctx, h.pool, leases)
	if err != nil {
		return Claim{}, err
	}
	leases = withMissing(leases, h.pool, size)
	// Only a tainted node drains, so the limit on taints bounds drains too.
	if h.pool == api.TaintPool {
		if size, err = h.client.disruptionLimit(ctx, size); err != nil {
			return Claim{}, err
		}
	}

	p, life := readPool(leases, size, h.client.nodeName, h.sightings, time.Now()), leaseLife
	switch {
	case p.counts:
		life = lifeOf(p.own)
	case p.own != nil:
		return Claim{Full: true, Size: size}, h.client.patchLease(ctx, p.own, pod, 0)
	case len(p.free) == 0:
		return Claim{Full: true, Size: size, expiring: p.expiring}, nil
	default:
		p.own = p.anyFree()
	}
	if h.request.interest == HoldForDrain {
		life = drainedLife
	}
	err = h.client.patchLease(ctx, p.own, pod, life)
	return Claim{Held: err == nil, Lasting: life == drainedLife, Size: size}, err
}
