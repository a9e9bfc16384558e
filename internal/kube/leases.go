package kube

import (
	"context"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"net/http"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/background"
)

const leasesPath = "/apis/coordination.k8s.io/v1/namespaces/" + api.LeaseNamespace + "/leases"

// A Keeper takes one of a pool's Leases when asked to, renews it, and gives it back. At rest it sends nothing.
type Keeper struct {
	client  *Client
	pool    api.Pool
	changed func()
	asked   chan struct{}

	mu     sync.Mutex
	wanted Interest
	pod    *corev1.Pod
	claim  Claim
	// heldUntil is when other nodes may take the Lease, unless it is renewed.
	heldUntil time.Time
}

// Interest is what a node wants of a pool.
type Interest int

// The interests.
const (
	None Interest = iota
	// Leftover is for a node that may hold a Lease from an earlier boot or nodeinit. That is given back when the interest ends.
	Leftover
	Hold
	// HoldForDrain makes the Lease outlast the node by an hour.
	HoldForDrain
)

// A Claim is where a node stands with a pool.
type Claim struct {
	Held bool
	// Lasting says that it is held as for HoldForDrain.
	Lasting bool
	// Full says that other nodes hold all of the pool's Size.
	Full bool
	Size int
	// Err is why the last request failed.
	Err error

	expiring bool
}

// KeepLease starts a Keeper. When ctx ends, a Lease stays taken, for the next nodeinit to find or to expire.
func (c *Client) KeepLease(ctx context.Context, pool api.Pool, changed func()) *Keeper {
	k := &Keeper{client: c, pool: pool, changed: changed, asked: make(chan struct{}, 1)}
	go k.run(ctx)
	return k
}

// Want says whether the node should hold a Lease, and which pod permits that.
func (k *Keeper) Want(wanted Interest, pod *corev1.Pod) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if wanted != k.wanted || (wanted != None && k.pod == nil && pod != nil) {
		background.Signal(k.asked)
	}
	if wanted < Hold {
		k.claim = Claim{}
	}
	k.wanted, k.pod = wanted, pod
}

// Claim returns how things stand now.
func (k *Keeper) Claim() Claim {
	k.mu.Lock()
	defer k.mu.Unlock()
	claim := k.claim
	claim.Held = claim.Held && time.Now().Before(k.heldUntil)
	return claim
}

func (k *Keeper) run(ctx context.Context) {
	// The whole fleet may wait to taint, but only the few that are tainted wait to drain.
	waiting := background.Backoff{First: 5 * time.Second, Longest: 90 * time.Second}
	if k.pool == api.DrainPool {
		waiting.Longest = 20 * time.Second
	}
	retry := background.Backoff{First: 500 * time.Millisecond, Longest: lastChance / 2}
	sightings := map[string]sighting{}
	// mayHoldUntil does not go by replies: a request can take effect and lose its own.
	var mayHoldUntil time.Time
	expiry := time.AfterFunc(leaseLife, k.changed)
	defer expiry.Stop()
	for again := (<-chan time.Time)(nil); ; {
		select {
		case <-k.asked:
			waiting.Reset()
		case <-again:
		case <-ctx.Done():
			return
		}
		k.mu.Lock()
		wanted, pod := k.wanted, k.pod
		k.mu.Unlock()

		if again = nil; wanted != None {
			mayHoldUntil = time.Now().Add(drainedLife)
		} else if time.Now().Before(mayHoldUntil) {
			if err := k.client.GiveBack(ctx, k.pool, pod); err != nil {
				again = time.After(RetryAfter(err) + waiting.Next())
			} else {
				mayHoldUntil = time.Time{}
			}
		}
		if wanted < Hold {
			continue
		}
		lastTry := time.Now()
		claim, err := k.take(ctx, pod, wanted, sightings)
		if err != nil {
			clear(sightings)
		}
		switch held := k.note(claim, err, lastTry); {
		case apierrors.IsConflict(err), err != nil && held:
			again = time.After(RetryAfter(err) + retry.Next())
		case claim.Held:
			retry.Reset()
			expiry.Reset(time.Until(lastTry.Add(leaseLife)))
			again = time.After(leaseLife/4 + rand.N(leaseLife/12))
		case claim.expiring:
			again = time.After(lastChance + rand.N(lastChance/3))
		default:
			again = time.After(RetryAfter(err) + waiting.Next())
		}
	}
}

// note records an attempt that began at the given time. A failed one leaves what was known.
// It reports whether the node was the holder when it last heard, however long ago.
func (k *Keeper) note(claim Claim, err error, began time.Time) (held bool) {
	k.mu.Lock()
	before := k.claim
	switch {
	case k.wanted < Hold, apierrors.IsConflict(err):
	case err != nil:
		k.claim.Err = err
	default:
		k.claim, k.heldUntil = claim, began.Add(leaseLife)
	}
	after := k.claim
	k.mu.Unlock()
	if after != before {
		k.changed()
	}
	return after.Held
}

// take renews the node's Lease, or takes a free one.
func (k *Keeper) take(ctx context.Context, pod *corev1.Pod, wanted Interest, sightings map[string]sighting) (Claim, error) {
	leases, err := k.client.listLeases(ctx, k.pool, pod)
	if err != nil {
		return Claim{}, err
	}
	size, err := k.client.poolSize(ctx, k.pool, leases)
	if err != nil {
		return Claim{}, err
	}
	leases = withMissing(leases, k.pool, size)
	// Only a tainted node drains, so this limits both.
	if k.pool == api.TaintPool {
		if size, err = k.client.disruptionLimit(ctx, size); err != nil {
			return Claim{}, err
		}
	}

	p, life := readPool(leases, size, k.client.nodeName, sightings, time.Now()), leaseLife
	switch {
	case p.counts:
		life = lifeOf(p.own)
	case p.own != nil:
		return Claim{Full: true, Size: size}, k.client.patchLease(ctx, p.own, pod, 0)
	case len(p.free) == 0:
		return Claim{Full: true, Size: size, expiring: p.expiring}, nil
	default:
		p.own = p.anyFree()
	}
	if wanted == HoldForDrain {
		life = drainedLife
	}
	err = k.client.patchLease(ctx, p.own, pod, life)
	return Claim{Held: err == nil, Lasting: life == drainedLife, Size: size}, err
}

// GiveBack frees the Lease that the node holds in the pool, if it holds one.
func (c *Client) GiveBack(ctx context.Context, kind api.Pool, pod *corev1.Pod) error {
	leases, err := c.listLeases(ctx, kind, pod)
	for _, lease := range pointers(leases) {
		if holder(lease) == c.nodeName {
			err = errors.Join(err, c.patchLease(ctx, lease, pod, 0))
		}
	}
	return err
}

func (c *Client) listLeases(ctx context.Context, kind api.Pool, pod *corev1.Pod) ([]coordinationv1.Lease, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	var list coordinationv1.LeaseList
	// Not fromCache: an outdated list could hide this node's own Lease. Since 1.31 the cache answers this too.
	err := c.asNodeinit(ctx, pod, http.MethodGet, leasesPath, func(r *rest.Request) error {
		return r.Param("labelSelector", api.PoolLabel+"="+string(kind)).Do(ctx).Into(&list)
	})
	return list.Items, explain("list the Leases", err, ApplyManifests)
}

// patchLease holds a Lease for life, or frees it if that is 0, if it is still as it was read.
func (c *Client) patchLease(ctx context.Context, lease *coordinationv1.Lease, pod *corev1.Pod, life time.Duration) error {
	var patch struct {
		Metadata struct {
			ResourceVersion string `json:"resourceVersion"`
		} `json:"metadata"`
		// A null removes its field.
		Spec struct {
			Holder   *string           `json:"holderIdentity"`
			Seconds  *float64          `json:"leaseDurationSeconds"`
			Acquired *metav1.MicroTime `json:"acquireTime"`
			Renewed  *metav1.MicroTime `json:"renewTime"`
		} `json:"spec"`
	}
	patch.Metadata.ResourceVersion = lease.ResourceVersion
	if spec, now := &patch.Spec, metav1.NowMicro(); life > 0 {
		spec.Holder, spec.Seconds, spec.Acquired, spec.Renewed = &c.nodeName, new(life.Seconds()), &now, &now
		if holder(lease) == c.nodeName {
			spec.Acquired = lease.Spec.AcquireTime
		}
	}
	body, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if lease.ResourceVersion == "" {
		return c.createLease(ctx, lease, pod, life)
	}
	err = c.asNodeinit(ctx, pod, http.MethodPatch, leasesPath+"/"+lease.Name, func(r *rest.Request) error {
		return r.SetHeader("Content-Type", string(types.MergePatchType)).Body(body).Do(ctx).Error()
	})
	return explain("write to Lease "+lease.Name, err, ApplyManifests)
}

// createLease fails with a conflict if another node has been first.
func (c *Client) createLease(ctx context.Context, missing *coordinationv1.Lease, pod *corev1.Pod, life time.Duration) error {
	lease, now := missing.DeepCopy(), metav1.NowMicro()
	lease.Spec = coordinationv1.LeaseSpec{HolderIdentity: &c.nodeName, LeaseDurationSeconds: new(int32(life.Seconds())), AcquireTime: &now, RenewTime: &now}
	err := c.asNodeinit(ctx, pod, http.MethodPost, leasesPath, func(r *rest.Request) error { return r.Body(lease).Do(ctx).Error() })
	if apierrors.IsAlreadyExists(err) {
		return apierrors.NewConflict(coordinationv1.Resource("leases"), lease.Name, err)
	}
	return explain("create Lease "+lease.Name, err, ApplyManifests)
}
