package pull

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nodeinit/nodeinit/internal/api"
)

const (
	// diskMargin is the percentage of the disk that is left free for what is written between two checks.
	diskMargin = 1
	// diskGrowth is the number of bytes that an image takes on disk for each compressed byte: one for the layer itself, and
	// about two for its unpacked files.
	diskGrowth = 3
)

var errNoRoom = errors.New("no room")

// DiskLimit is where kubelet starts to remove images or evict pods.
type DiskLimit struct{ Bytes, Inodes Threshold }

// A Threshold is reached when the disk is Percent full, or has less than Free left.
type Threshold struct {
	Percent int
	Free    int64
}

// usage is the progress of a pull. missing is the compressed size of the layers that are not unpacked yet, and toWrite is
// the disk space that those layers still need.
type usage struct {
	api.Progress
	missing, toWrite int64
}

func (l Threshold) percentOf(capacity int64) int {
	return min(l.Percent, max(0, int(100*(1-float64(l.Free)/float64(capacity)))))
}

// A diskBudget keeps concurrent pulls from counting on the same free space.
type diskBudget struct {
	mu sync.Mutex
	// reserved is how many bytes each pull has yet to write.
	reserved map[string]int64
}

// reserve replaces a pull's reservation. If the disk would pass the limit, reserve removes the reservation and fails.
func (b *diskBudget) reserve(name string, bytes, used, capacity int64, limit int) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.reserved, name)
	expected := used + bytes
	for _, other := range b.reserved {
		expected += other
	}
	if share := 100 * float64(expected) / float64(capacity); share > float64(limit-diskMargin) {
		return fmt.Errorf("%w: it would fill the disk to about %.0f%%, and kubelet frees space from %d%%", errNoRoom, share, limit)
	}
	if b.reserved == nil {
		b.reserved = map[string]int64{}
	}
	b.reserved[name] = bytes
	return nil
}

func (b *diskBudget) release(name string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.reserved, name)
}

// metered runs work, reports the progress that read finds, and stops the work if it would fill the disk.
func (r *Runtime) metered(ctx context.Context, dir string, t task, read func(context.Context) usage, work func(context.Context) error) error {
	defer r.disk.release(t.name)
	look := func(now usage) error {
		if err := t.progress(now); err != nil {
			return err
		}
		var fs unix.Statfs_t
		if unix.Statfs(dir, &fs) != nil || fs.Blocks == 0 {
			return nil
		}
		// A manifest does not say how many files an image has, so inodes can only be checked, not reserved.
		if err := checkInodes(int64(fs.Files-fs.Ffree), int64(fs.Files), t.diskLimit.Inodes); err != nil {
			return err
		}
		// Kubelet counts the blocks that are reserved for root as used.
		used, capacity := int64(fs.Blocks-fs.Bavail)*fs.Frsize, int64(fs.Blocks)*fs.Frsize
		return r.disk.reserve(t.name, now.toWrite, used, capacity, t.diskLimit.Bytes.percentOf(capacity))
	}
	progress := read(ctx)
	if err := look(progress); err != nil {
		return err
	}

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	done := make(chan error, 1)
	go func() { done <- work(ctx) }()
	for {
		// Poll faster until the image's size is known, because the size decides whether the pull may continue.
		pause := 500 * time.Millisecond
		if progress.Size == 0 {
			pause = 100 * time.Millisecond
		}
		select {
		case err := <-done:
			return err
		case <-time.After(pause):
		}
		progress = read(ctx)
		if err := look(progress); err != nil {
			stop()
			if <-done == nil {
				return nil
			}
			return err
		}
	}
}

// checkInodes fails if inode use is near kubelet's threshold. A file system with no fixed number of inodes always passes.
func checkInodes(used, capacity int64, threshold Threshold) error {
	if capacity > 0 && 100*used > capacity*int64(threshold.percentOf(capacity)-diskMargin) {
		return fmt.Errorf("%w: %d%% of the disk's inodes are used, and kubelet frees them from %d%%", errNoRoom, 100*used/capacity, threshold.percentOf(capacity))
	}
	return nil
}
