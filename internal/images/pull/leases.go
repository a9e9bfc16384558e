package pull

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/core/leases"
	"github.com/containerd/errdefs"
)

const (
	// leaseLife is when containerd clears up after a nodeinit that never came back.
	leaseLife = 24 * time.Hour
	// byCommand is the value of ownLabel on the leases of nodeinit pull, which the service leaves alone.
	byCommand = "command"
	// expiryLabel is on the lease that containerd makes for a pull, and for a moment for a new container.
	expiryLabel = "containerd.io/gc.expire"
	// A lease of another's counts as a pull from the age of briefLease. From that of idleLease, it must also be writing.
	briefLease, idleLease = 300 * time.Millisecond, 30 * time.Second
)

func leaseFor(image string) leases.Lease {
	return leases.Lease{ID: fmt.Sprintf("nodeinit-%.12x", sha256.Sum256([]byte(image)))}
}

// withLease goes without one where the runtime has none to give.
func withLease(ctx context.Context, c *client.Client, t task) context.Context {
	id, owner := leaseFor(t.name).ID, "true"
	if t.foreground {
		owner = byCommand
	}
	_, err := c.LeasesService().Create(ctx, leases.WithID(id), leases.WithExpiration(leaseLife), leases.WithLabel(ownLabel, owner))
	if err != nil && !errdefs.IsAlreadyExists(err) {
		return ctx
	}
	return leases.WithLease(ctx, id)
}

// discard needs no error: discardOthers comes upon a lease that stays, or that expires.
func (r *Runtime) discard(ctx context.Context, image string) {
	_ = r.withClient(ctx, queryTimeout, func(ctx context.Context, c *client.Client) error {
		return c.LeasesService().Delete(ctx, leaseFor(image))
	})
}

func (r *Runtime) discardOthers(ctx context.Context, keep []string) error {
	return r.withClient(ctx, queryTimeout, func(ctx context.Context, c *client.Client) error {
		own, err := c.LeasesService().List(ctx, `labels."`+ownLabel+`"`)
		for _, lease := range own {
			if lease.Labels[ownLabel] != byCommand && !slices.ContainsFunc(keep, func(image string) bool { return leaseFor(image).ID == lease.ID }) {
				err = errors.Join(err, ignoreNotFound(c.LeasesService().Delete(ctx, lease)))
			}
		}
		return err
	})
}

// othersPull goes by the leases, since a pull that waits for a layer's lock or for a download slot shows nowhere else.
func (r *Runtime) othersPull(ctx context.Context) (pulls bool) {
	_ = r.withClient(ctx, queryTimeout, func(ctx context.Context, c *client.Client) error { // A containerd that is away pulls nothing.
		all, err := c.LeasesService().List(ctx, `labels."`+expiryLabel+`"`)
		pulls = slices.ContainsFunc(all, func(lease leases.Lease) bool {
			age := time.Since(lease.CreatedAt)
			// A containerd that has crashed leaves its pulls' leases for a day.
			return lease.Labels[ownLabel] == "" && age > briefLease && lease.CreatedAt.After(r.instance()) && (age < idleLease || writes(ctx, c, lease))
		})
		return err
	})
	return pulls
}

func writes(ctx context.Context, c *client.Client, lease leases.Lease) bool {
	resources, _ := c.LeasesService().ListResources(ctx, lease) // It may have ended.
	active, _ := c.ContentStore().ListStatuses(ctx)
	return slices.ContainsFunc(active, func(ingest content.Status) bool {
		return time.Since(ingest.UpdatedAt) < idleLease && slices.Contains(resources, leases.Resource{ID: ingest.Ref, Type: "ingests"})
	})
}

// abortIngests drops the unfinished layers under a lease, and keeps the finished ones. What it cannot drop goes when the image is given up.
func abortIngests(ctx context.Context, c *client.Client, lease leases.Lease) {
	resources, _ := c.LeasesService().ListResources(ctx, lease)
	for _, resource := range resources {
		if resource.Type != "ingests" {
			continue
		}
		// The writer's lock shows that no other pull is at it.
		if writer, err := c.ContentStore().Writer(ctx, content.WithRef(resource.ID)); err == nil {
			_ = c.ContentStore().Abort(ctx, resource.ID)
			writer.Close()
		}
	}
}
