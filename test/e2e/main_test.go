// Package e2e tests the built nodeinit on real nodes. docs/lab.md says how to run the tests and how to write one.
package e2e

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"sync"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeinit/nodeinit/test/lab"
	"github.com/nodeinit/nodeinit/test/lab/history"
)

// shared is what all tests have in common. Each part is made when a test first needs it.
var shared struct {
	lab       func() (*lab.Lab, error)
	cluster   func() (*lab.Cluster, error)
	manifests func() error
}

func TestMain(m *testing.M) {
	// A scenario mostly waits, so three fit on a core. -parallel, which is parsed later, overrides this.
	if err := flag.Set("test.parallel", fmt.Sprint(min(3*runtime.NumCPU(), 12))); err != nil {
		panic(err)
	}
	flag.DurationVar(&patience, "patience", patience, "how long each wait may take")
	ctx, cancel := context.WithCancel(context.Background())
	shared.lab = sync.OnceValues(func() (*lab.Lab, error) { return lab.Open(ctx) })
	shared.cluster = sync.OnceValues(func() (*lab.Cluster, error) {
		l, err := shared.lab()
		if err != nil {
			return nil, err
		}
		return l.NewCluster(ctx)
	})
	shared.manifests = sync.OnceValue(func() error {
		cluster, err := shared.cluster()
		if err != nil {
			return err
		}
		return errors.Join(cluster.ApplyManifests(ctx), addBystanders(ctx, cluster))
	})

	status := make(chan int)
	interrupt := make(chan os.Signal, 1)
	signal.Notify(interrupt, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	// Ctrl-C also ends whatever reads the output. The signal is caught, since children would inherit ignoring it.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	go func() { status <- m.Run() }()
	code := 1
	select {
	case code = <-status:
	case <-interrupt:
	}
	cancel() // If no test has opened the lab, this keeps the next line from setting it up.
	if l, err := shared.lab(); err == nil {
		if err := l.Close(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			code = 1
		}
	}
	os.Exit(code)
}

// addBystanders makes the shared cluster large enough that a fifth of its nodes is one for each test that can be running.
func addBystanders(ctx context.Context, cluster *lab.Cluster) error {
	room := corev1.ResourceList{corev1.ResourcePods: resource.MustParse("1"), corev1.ResourceMemory: resource.MustParse("1Gi")}
	for i := range 5 * min(3*runtime.NumCPU(), 12) {
		if _, err := cluster.Client.CoreV1().Nodes().Create(ctx, &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("bystander-", i), Labels: map[string]string{corev1.LabelOSStable: "linux", history.PhaseLabel: "Released"}},
			Status:     corev1.NodeStatus{Capacity: room, Allocatable: room},
		}, metav1.CreateOptions{}); err != nil {
			return err
		}
	}
	return nil
}

// needLab skips a test that has no root, but never in CI, where that would pass for success.
func needLab(t *testing.T) *lab.Lab {
	t.Helper()
	l, err := shared.lab()
	if errors.Is(err, lab.ErrNeedsRoot) && os.Getenv("CI") != "true" {
		t.Skip(err)
	}
	must(t, err)
	return l
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
