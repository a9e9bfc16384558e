package sim

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/test/lab/history"
)

// smallMaxPods leaves room for two services, so that a small crowd does not fit.
const smallMaxPods = "maxPods: {startup: 3}\n"

// A moment is just before or just after the first request for a step takes effect.
type moment struct {
	step    string
	applied bool
}

func eachMomentOfABoot() map[string]moment {
	moments := map[string]moment{}
	for _, step := range []string{"GET nodes", "GET daemonsets", "POST token"} {
		moments["at "+step] = moment{step, false}
	}
	for _, step := range []string{"PATCH status Holding", openWindow, setTaint, "PATCH status Uncapping", removeTaint, "PATCH status Released"} {
		moments["before "+step], moments["after "+step] = moment{step, false}, moment{step, true}
	}
	return moments
}

func interruptedBoot(interrupt func(*node)) func(*scenario, moment) {
	return func(s *scenario, at moment) {
		s.service("logs", intolerant)
		crowd := s.crowd(3)
		n := s.boot(withConfig(smallMaxPods))
		if request := n.catch(at.step); at.applied {
			request.apply()
		}
		interrupt(n)
		n.wantStatus(`"phase":"Released"`)
		n.wantReleased()
		crowd.wantRunning()
	}
}

func TestKilledAtEachStep(t *testing.T) {
	simulateEach(t, eachMomentOfABoot(), interruptedBoot(func(n *node) {
		n.restart()
		n.wantReleased(healthy)
	}))
}

func TestThePowerIsCutAtEachStep(t *testing.T) {
	simulateEach(t, eachMomentOfABoot(), interruptedBoot((*node).reboot))
}

func TestStateThatCannotBeKept(t *testing.T) {
	simulateEach(t, map[string]func(*node){
		"corrupt": func(n *node) {
			files, err := filepath.Glob(filepath.Join(n.dir, "*", "*.json"))
			n.s.require(err == nil && len(files) == 3, "the state files are %v: %v", files, err)
			for _, file := range files {
				n.s.must(os.WriteFile(file, []byte(`{"version": 1, "sta`), 0o600))
			}
		},
		"unwritable": func(n *node) { n.breakDisk() },
	}, func(s *scenario, spoil func(*node)) {
		cni, crowd := s.service("cni", unready), s.crowd(4)
		n := s.boot(withConfig(smallMaxPods))
		cni.wantReady(n, false)
		n.stop()
		spoil(n)
		n.start()
		crowd.wantPending()
		cni.setReady(n, true)
		n.wantReleased()
		crowd.wantRunning()

		cni.setReady(n, false) // If the restart were taken for a reboot, this would keep the status taint on.
		n.restart()
		s.locked(n.startKubelet)
		n.wantAllThrough(time.Minute, n.isOpen)
	})
}

// breakDisk empties /var/lib/nodeinit, and makes every write to it fail, even for root.
func (n *node) breakDisk() {
	n.s.must(os.RemoveAll(n.store.LibDir))
	n.s.must(os.Symlink(filepath.Join(n.dir, "absent", "lib"), n.store.LibDir))
}

func TestTheTaintIsRemovedByHand(t *testing.T) {
	simulate(t, func(s *scenario) {
		s.service("cni", unready)
		n := s.boot(waive("the test removes the taint", history.TaintGoesLast, history.NoEarlyRelease))
		n.wantHeld()
		n.removeTaint(history.StartupKey)
		n.wantReleased("by someone else")
		n.wantCapacities(16, configuredMaxPods)
	})
}

// An image builder should empty the machine's ID, but many do not.
func TestAnImageOfAMachineThatRanNodeinit(t *testing.T) {
	simulateEach(t, map[string]bool{"with a new machine ID": false, "with its machine ID": true}, func(s *scenario, sameID bool) {
		cni := s.service("cni", unready)
		builder := s.boot()
		cni.setReady(builder, true)
		builder.wantReleased()
		builder.powerOff()

		n := s.machine()
		s.must(os.CopyFS(n.store.LibDir, os.DirFS(builder.store.LibDir)))
		if sameID {
			n.store.MachineID = builder.store.MachineID
		}
		n.powerOn()
		n.wantHeld(cni.id())
		n.wantEvent("Holding", "maxPods reduced to 16")
		n.wantCapacities(16)
	})
}

func TestANewMachineUnderASurvivingNode(t *testing.T) {
	simulate(t, func(s *scenario) {
		cni, crowd := s.service("cni", unready), s.crowd(3)
		old := s.boot(withConfig(smallMaxPods + "checks: [{name: old, file: {path: /}, condition: OldCheck}]"))
		cni.setReady(old, true)
		s.must(hasCondition(old.wantReleased(), "OldCheck", corev1.ConditionTrue))
		crowd.wantRunning()
		old.retire()

		n := s.boot(withConfig(smallMaxPods), replacing(old))
		object := n.wantStatusTaint(cni.id(), "has not passed its probe")
		s.require(capacity(object) == configuredMaxPods && hasCondition(object, "OldCheck", corev1.ConditionTrue) != nil, "the Node's status is %v", &object.Status)
		n.wantStatus("a Node of this name")
		cni.setReady(n, true)
		n.wantReleased()
	})
}
