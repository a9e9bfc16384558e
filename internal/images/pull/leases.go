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
	// leaseLife is how long containerd keeps a partial download if nodeinit never deletes the lease.
	leaseLife = 24 * time.Hour
	// byCommand is the value of ownLabel on the leases of the command "nodeinit pull". The agent leaves those leases alone.
	byCommand = "command"
	// expiryLabel is on the lease that containerd creates for a pull, and on the short-lived lease of a new container.
	expiryLabel = "containerd.io/gc.expire"
	// Another client's lease counts as a pull once it is older than briefLease. Once it is older than idleLease, it counts
	// only while it is writing a blob.
	briefLease, idleLease = 300 * time.Millisecond, 30 * time.Second
)

func leaseFor(image string) leases.Lease {
	return leases.Lease{ID: fmt.Sprintf("nodeinit-%.12x", sha256.Sum256([]byte(image)))}
}

// withLease creates the image's lease and adds it to ctx. If the runtime does not support leases, ctx is returned unchanged.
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

// discard deletes the image's lease. A failure is ignored, because discardOthers deletes the lease later, or the lease
// expires.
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

// othersPull reports whether containerd is pulling for another client, such as kubelet. It reads the leases, because a pull
// that waits for a layer's lock or for a download slot is visible nowhere else.
func (r *Runtime) othersPull(ctx context.Context) (pulls bool) {
	_ = r.withClient(ctx, queryTimeout, func(ctx context.Context, c *client.Client) error { // If containerd is down, nobody is pulling.
		all, err := c.LeasesService().List(ctx, `labels."`+expiryLabel+`"`)
		pulls = slices.ContainsFunc(all, func(lease leases.Lease) bool {
			age := time.Since(lease.CreatedAt)
			// After a crash, containerd keeps the leases of its interrupted pulls for a day, so leases from before its start
			// are ignored.
			return lease.Labels[ownLabel] == "" && age > briefLease && lease.CreatedAt.After(r.instance()) && (age < idleLease || writes(ctx, c, lease))
		})
		return err
	})
	return pulls
}

func writes(ctx context.Context, c *client.Client, lease leases.Lease) bool {
	resources, _ := c.LeasesService().ListResources(ctx, lease) // The lease may have been deleted meanwhile.
	active, _ := c.ContentStore().ListStatuses(ctx)
	return slices.ContainsFunc(active, func(ingest content.Status) bool {
		return time.Since(ingest.UpdatedAt) < idleLease && slices.Contains(resources, leases.Resource{ID: ingest.Ref, Type: "ingests"})
	})
}

// abortIngests deletes the partial layers under a lease, and keeps the complete layers. A partial layer that cannot be
// deleted now goes with the lease, when the image is given up.
func abortIngests(ctx context.Context, c *client.Client, lease leases.Lease) {
	resources, _ := c.LeasesService().ListResources(ctx, lease)
	for _, resource := range resources {
		if resource.Type != "ingests" {
			continue
		}
		// Opening a writer succeeds only if no other pull is writing the layer.
		if writer, err := c.ContentStore().Writer(ctx, content.WithRef(resource.ID)); err == nil {
			_ = c.ContentStore().Abort(ctx, resource.ID)
			writer.Close()
		}
	}
}
