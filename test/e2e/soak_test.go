package e2e

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/test/lab"
	"github.com/nodeinit/nodeinit/test/lab/registry"
)

var (
	soakBoots = flag.Int("soak-boots", 4, "how many nodes TestSoak boots")
	soakSeed  = flag.Uint64("soak-seed", 1, "what TestSoak's kills follow from")
)

var soakFaults = []string{
	"systemctl kill --kill-whom=main --signal=KILL nodeinit", "systemctl kill --signal=KILL nodeinit",
	"systemctl kill --kill-whom=main --signal=KILL kubelet", "systemctl kill --kill-whom=main --signal=KILL containerd",
	signalDownload("KILL"), signalDownload("STOP"),
}

// TestSoak boots nodes, a few at a time, and kills things at random while they come up.
func TestSoak(t *testing.T) {
	const together = 4
	cluster := newScenario(t, ownCluster).cluster
	waves, failed := (*soakBoots+together-1)/together, 0
	for wave := range waves {
		if !t.Run(fmt.Sprint("wave ", wave), func(t *testing.T) {
			soak(scenarioIn(t, cluster), rand.New(rand.NewPCG(*soakSeed, uint64(wave))), together)
		}) {
			failed++
		}
	}
	t.Logf("seed %d: %d boots in %d waves, of which %d broke a promise or did not end released", *soakSeed, waves*together, waves, failed)
}

func soak(s *scenario, random *rand.Rand, nodes int) {
	s.service("cni")
	// Its image takes 4 s, in the span of the kills.
	s.service("logs", intolerant, edited(func(ds *appsv1.DaemonSet) { ds.Spec.Template.Spec.Containers[0].Image = s.image("large", 9<<20) }))
	s.registry(registry.Rule{Repository: "large", BytesPerSecond: 1 << 20})
	// systemd's own pauses would only make the run longer.
	const soon = "[Service]\nRestartSec=500ms\n"
	for range nodes {
		var n *node
		// A third of the nodes are killed as the API server opens their first cordon window.
		front := func(*nodeSpec) {}
		if random.IntN(3) == 0 {
			front = s.whenAWindowOpens(func(c call) {
				c.apply()
				_, _ = n.Exec(s.ctx, "systemctl", "kill", "--kill-whom=main", "--signal=KILL", "nodeinit") // Another kill may have come first.
				hangUp()
			})
		}
		n = s.machine(front, withConfig("maxPods: {startup: 4}"), withFile(lab.KubeletUnitPath+".d/soon.conf", soon), withFile("/etc/systemd/system/containerd.service.d/soon.conf", soon))
	}
	// With a host port, only one has to be started on each node, and the rest stay pending for the next.
	crowd := s.crowd(30, func(spec *corev1.PodSpec) {
		spec.Containers[0].Ports = []corev1.ContainerPort{{ContainerPort: 8000, HostPort: 8000}}
	})
	moment := func() time.Duration { return 2*time.Second + time.Duration(random.IntN(10_000))*time.Millisecond }

	var kills sync.WaitGroup
	for _, n := range s.nodes {
		n.powerOn()
		for range 1 + random.IntN(4) {
			fault, after := soakFaults[random.IntN(len(soakFaults))], moment()
			s.t.Logf("%s on %s after %s", fault, n.Name, after)
			kills.Go(func() {
				time.Sleep(after)
				_, _ = n.Exec(s.ctx, "sh", "-c", fault) // Its target may not be running.
			})
		}
	}
	if random.IntN(3) == 0 {
		kills.Go(func() {
			// From when the first node could open a window, for longer than one lasts.
			time.Sleep(3 * time.Second)
			resume, err := s.cluster.Stall("kube-controller-manager")
			time.Sleep(6 * time.Second)
			if err := errors.Join(err, resume()); err != nil {
				s.t.Error(err)
			}
		})
		s.t.Log("stalling the controller manager")
	}
	if after := moment(); random.IntN(3) == 0 {
		s.t.Logf("killing the API server after %s", after)
		time.Sleep(after)
		s.cluster.StopAPIServer()
		must(s.t, s.cluster.StartAPIServer(s.ctx))
	}
	kills.Wait()
	if n := s.nodes[0]; random.IntN(3) == 0 {
		s.t.Logf("cutting the power of %s", n.Name)
		n.awaitBoot()
		n.reboot()
	}
	for _, n := range s.nodes {
		must(s.t, unless(!n.wantReleased("services are healthy").Spec.Unschedulable, "%s is left cordoned", n.Name))
		n.wantNoLeftovers()
		s.t.Logf("cordon windows of %s: %v", n.Name, n.recorder.History().Windows())
	}
	crowd.Size = nodes
	crowd.wantRunning()
}

// whenAWindowOpens gives the request that opens the node's first cordon window to handle.
func (s *scenario) whenAWindowOpens(handle func(call)) nodeOption {
	var seen atomic.Bool
	return s.withAPIFront(func(c call) {
		if c.step == "PATCH window" && seen.CompareAndSwap(false, true) {
			handle(c)
		} else {
			c.pass()
		}
	})
}
