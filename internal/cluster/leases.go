package cluster

import (
	"context"
	"encoding/json"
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

	"github.com/nodeinit/nodeinit/internal/manifests"
	"github.com/nodeinit/nodeinit/internal/wake"
)

const leasesPath = "/apis/coordination.k8s.io/v1/namespaces/" + manifests.LeaseNamespace + "/leases"

// A Keeper takes one of a pool's Leases when asked to, renews it, and gives it back. At rest it sends nothing.
type Keeper struct {
	client  *Client
	pool    manifests.Pool
	changed func()
	asked   chan struct{}

	mu     sync.Mutex
	wanted bool
	pod    *corev1.Pod
	claim  Claim
	// heldUntil is when other nodes may take the Lease, unless it is renewed.
	heldUntil time.Time
}

// A Claim is where a node stands with a pool.
type Claim struct {
	Held bool
	// Full says that other nodes hold all of the pool's Size.
	Full bool
	Size int
	// Err is why the last request failed.
	Err error

	expiring bool
}

// KeepLease starts a Keeper. When ctx ends, a Lease stays taken, for the next nodeinit to find or to expire.
func (c *Client) KeepLease(ctx context.Context, pool manifests.Pool, changed func()) *Keeper {
	k := &Keeper{client: c, pool: pool, changed: changed, asked: make(chan struct{}, 1)}
	go k.run(ctx)
	return k
}

// Want says whether the node should hold a Lease, and which pod gives it the right to.
func (k *Keeper) Want(wanted bool, pod *corev1.Pod) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if wanted != k.wanted || (wanted && k.pod == nil && pod != nil) {
		wake.Signal(k.asked)
	}
	if !wanted {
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
	waiting := Backoff{First: 5 * time.Second, Longest: 90 * time.Second}
	if k.pool == manifests.DrainPool {
		waiting.Longest = 20 * time.Second
	}
	retry := Backoff{First: 500 * time.Millisecond, Longest: lastChance / 2}
	sightings := map[string]sighting{}
	// lastTry is when a Lease may last have been taken: a request can take effect and lose its reply.
	var lastTry time.Time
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

		if !wanted {
			again = nil
			if time.Since(lastTry) < leaseLife {
				if err := k.client.GiveBack(ctx, k.pool, pod); err != nil {
					again = time.After(retry.Next(err))
				}
			}
			continue
		}
		lastTry = time.Now()
		claim, err := k.take(ctx, pod, sightings)
		if err != nil {
			clear(sightings)
		}
		switch held := k.note(claim, err, lastTry); {
		case apierrors.IsConflict(err), err != nil && held:
			again = time.After(retry.Next(err))
		case claim.Held:
			retry.Reset()
			expiry.Reset(time.Until(lastTry.Add(leaseLife)))
			again = time.After(leaseLife/4 + rand.N(leaseLife/12))
		case claim.expiring:
			again = time.After(lastChance + rand.N(lastChance/3))
		default:
			again = time.After(waiting.Next(err))
		}
	}
}

// note records an attempt that began at the given time. A failed one leaves what was known.
// It reports whether the node was the holder when it last heard, however long ago.
func (k *Keeper) note(claim Claim, err error, began time.Time) (held bool) {
	k.mu.Lock()
	before := k.claim
	switch {
	case !k.wanted, apierrors.IsConflict(err):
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
func (k *Keeper) take(ctx context.Context, pod *corev1.Pod, sightings map[string]sighting) (Claim, error) {
	p, err := k.client.readPool(ctx, k.pool, pod, sightings)
	if err == nil && p.own != nil && !p.counts {
		err = k.client.patchLease(ctx, p.own, pod, false)
	}
	switch {
	case err != nil:
		return Claim{}, err
	case !p.counts && len(p.free) == 0:
		return Claim{Full: true, Size: p.size, expiring: p.expiring}, nil
	case !p.counts:
		p.own = p.anyFree()
	}
	err = k.client.patchLease(ctx, p.own, pod, true)
	return Claim{Held: err == nil, Size: p.size}, err
}

// GiveBack frees the Lease that the node holds in the pool, if it holds one.
func (c *Client) GiveBack(ctx context.Context, kind manifests.Pool, pod *corev1.Pod) error {
	p, err := c.readPool(ctx, kind, pod, map[string]sighting{})
	if err != nil || p.own == nil {
		return err
	}
	return c.patchLease(ctx, p.own, pod, false)
}

func (c *Client) readPool(ctx context.Context, kind manifests.Pool, pod *corev1.Pod, sightings map[string]sighting) (pool, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	var list coordinationv1.LeaseList
	// Not fromCache: an outdated list could hide this node's own Lease. Since 1.31 the cache answers this too.
	err := c.asNodeinit(ctx, pod, http.MethodGet, leasesPath, func(r *rest.Request) error {
		return r.Param("labelSelector", manifests.PoolLabel+"="+string(kind)).Do(ctx).Into(&list)
	})
	if err != nil {
		return pool{}, explain("list the Leases", err, ApplyManifests)
	}
	p, found := readPool(kind, list.Items, c.nodeName, sightings, time.Now())
	if !found {
		return p, &Error{Reason: "the cluster has no Lease " + manifests.LeaseNamespace + "/" + kind.Lease(0), Fix: ApplyManifests}
	}
	return p, nil
}

// patchLease holds or frees a Lease, if it is still as it was read.
func (c *Client) patchLease(ctx context.Context, lease *coordinationv1.Lease, pod *corev1.Pod, hold bool) error {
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
	if spec, now := &patch.Spec, metav1.NowMicro(); hold {
		spec.Holder, spec.Seconds, spec.Acquired, spec.Renewed = &c.nodeName, new(leaseLife.Seconds()), &now, &now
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
	err = c.asNodeinit(ctx, pod, http.MethodPatch, leasesPath+"/"+lease.Name, func(r *rest.Request) error {
		return r.SetHeader("Content-Type", string(types.MergePatchType)).Body(body).Do(ctx).Error()
	})
	return explain("write to Lease "+lease.Name, err, ApplyManifests)
}
