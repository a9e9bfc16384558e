package check

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/nodeinit/nodeinit/internal/config"
)

type csiCheck struct {
	config.CSICheck
	server endpoint
	output quoter
	// socket is the file on which the last probe passed.
	socket       fs.FileInfo
	registration registration
	// probed is true once the driver has passed and the attempt is asking the API server. A timeout is then not the driver's
	// fault.
	probed atomic.Bool
}

func newCSI(c config.CSICheck, cluster Cluster) *csiCheck {
	return &csiCheck{
		CSICheck:     c,
		server:       endpoint{"unix", c.Socket},
		registration: registration{cluster: cluster, driver: c.Driver, needsLimit: c.VolumeLimit},
	}
}

func (c *csiCheck) attempt(ctx context.Context) error {
	c.probed.Store(false)
	before := c.socket
	c.socket = nil
	socket, err := os.Stat(c.Socket)
	if errors.Is(err, fs.ErrNotExist) {
		return c.server.missing()
	} else if err != nil {
		return pathProblem(c.Socket, err)
	}
	if err := c.probe(ctx); err != nil || c.Driver == "" {
		return err
	}
	c.socket = socket
	// A new socket means that the driver has restarted. The new socket often reuses the inode, so the times are compared
	// too.
	if before == nil || !os.SameFile(before, socket) || !before.ModTime().Equal(socket.ModTime()) {
		c.registration.forget()
	}
	c.probed.Store(true)
	return c.registration.check(ctx)
}

func (c *csiCheck) probe(ctx context.Context) error {
	var answer csi.ProbeResponse
	refusal, err := c.server.call(ctx, nil, csi.Identity_Probe_FullMethodName, &csi.ProbeRequest{}, &answer)
	switch {
	case err != nil:
		return err
	case refusal.Code() == codes.Unimplemented:
		return fmt.Errorf("%s does not serve CSI; name the driver's own socket, not its registrar's", c.Socket)
	case refusal.Code() == codes.FailedPrecondition:
		return fmt.Errorf("the driver at %s is unhealthy%s", c.Socket, c.output.quote(refusal.Message()))
	case refusal != nil:
		return fmt.Errorf("the driver at %s answered its probe with %s%s", c.Socket, refusal.Code(), c.output.quote(refusal.Message()))
	case answer.GetReady() != nil && !answer.GetReady().GetValue(): // Unset means ready.
		return fmt.Errorf("the driver at %s is still starting", c.Socket)
	}
	c.output.forget()
	return nil
}

func (c *csiCheck) late(timeout time.Duration) error {
	if c.probed.Load() {
		return clusterSilent()
	}
	return noAnswer("the driver at "+c.Socket, timeout)
}

const (
	// registeredFor is how long a driver that the CSINode lists is assumed to stay listed.
	registeredFor = 10 * time.Minute
	// shortestPoll and longestPoll bound the pause between requests while the CSINode does not list the driver.
	shortestPoll, longestPoll = 150 * time.Millisecond, 30 * time.Second
	// nodeIDs is the annotation that kubelet changes just before it changes the CSINode's drivers.
	nodeIDs = "csi.volume.kubernetes.io/nodeid"
)

// registration tracks whether kubelet has registered a driver. A node has no permission to watch its CSINode, so this polls,
// as seldom as it can.
type registration struct {
	cluster    Cluster
	driver     string
	needsLimit bool

	result      error
	until       time.Time // when result is out of date
	absentSince time.Time
	hint        string // the Node's UID and nodeIDs annotation at the last attempt
}

func (r *registration) forget() { r.until, r.absentSince = time.Time{}, time.Time{} }

func (r *registration) check(ctx context.Context) error {
	if r.cluster == nil {
		return unknownf("the check needs kubelet's credentials, to ask the API server")
	}
	node, err := r.cluster.Node(ctx)
	if err != nil {
		return offline(err)
	}
	if hint := string(node.UID) + node.Annotations[nodeIDs]; hint != r.hint {
		r.hint = hint
		r.forget()
	}
	if time.Now().Before(r.until) {
		return r.result
	}

	r.result = r.ask(ctx)
	now := time.Now()
	if r.result == nil {
		r.until, r.absentSince = now.Add(wait.Jitter(registeredFor, 0.1)), time.Time{}
		return nil
	}
	if r.absentSince.IsZero() {
		r.absentSince = now
	}
	// The pause is a third of the time waited so far, so it never adds much to the wait.
	r.until = now.Add(wait.Jitter(min(max(now.Sub(r.absentSince)/3, shortestPoll), longestPoll), 0.1))
	return r.result
}

func (r *registration) ask(ctx context.Context) error {
	csiNode, err := r.cluster.CSINode(ctx)
	switch {
	case err != nil && expired(ctx):
		return clusterSilent()
	case err != nil:
		return offline(err)
	}
	drivers := csiNode.Spec.Drivers
	i := slices.IndexFunc(drivers, func(d storagev1.CSINodeDriver) bool { return d.Name == r.driver })
	switch {
	case i < 0:
		return fmt.Errorf("kubelet has not registered the driver %s: the CSINode does not list it; see the log of its node-driver-registrar", r.driver)
	case r.needsLimit && (drivers[i].Allocatable == nil || drivers[i].Allocatable.Count == nil):
		return fmt.Errorf("the CSINode gives no volume limit for the driver %s; if the driver has none, remove volumeLimit", r.driver)
	}
	return nil
}

func clusterSilent() error { return offline(errors.New("the API server did not answer in time")) }

// offlineError is an unknown result that is caused by the API server, and so probably affects every node.
type offlineError struct{ error }

func (e offlineError) Unwrap() error { return e.error }

func offline(err error) error { return offlineError{unknownError{err}} }
