package e2e

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/nodeinit/nodeinit/test/lab"
)

var (
	soakBoots = flag.Int("soak-boots", 4, "how many nodes TestSoak boots")
	soakSeed  = flag.Uint64("soak-seed", 1, "what TestSoak's kills follow from")
)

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
	// systemd's own pauses would only make the run longer.
	const soon = "[Service]\nRestartSec=500ms\n"
	for range nodes {
		s.machine(withSmallCap(""), withFile(lab.KubeletUnitPath+".d/soon.conf", soon), withFile("/etc/systemd/system/containerd.service.d/soon.conf", soon))
	}
	crowd := s.crowd(3 * nodes)
	moment := func() time.Duration { return 2*time.Second + time.Duration(random.IntN(10_000))*time.Millisecond }

	var kills sync.WaitGroup
	for _, n := range s.nodes {
		n.powerOn()
		for range 1 + random.IntN(4) {
			unit, after := []string{"nodeinit", "nodeinit", "kubelet", "containerd"}[random.IntN(4)], moment()
			s.t.Logf("killing %s on %s after %s", unit, n.Name, after)
			kills.Go(func() {
				time.Sleep(after)

				_, _ = n.Exec(s.ctx, "systemctl", "kill", "--kill-whom=main", "--signal=KILL", unit) // It may not be running.
			})
		}
	}
	if after := moment(); random.IntN(3) == 0 {
		s.t.Logf("killing the API server after %s", after)
		time.Sleep(after)
		s.cluster.StopAPIServer()
		must(s.t, s.cluster.StartAPIServer(s.ctx))
	}
	kills.Wait()
	for _, n := range s.nodes {
		n.wantReleased("services are healthy")
	}
	crowd.wantRunning()
}
