package kube

import (
	"fmt"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeinit/nodeinit/internal/api"
)

func TestWhichLeasesAreFree(t *testing.T) {
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	for name, c := range map[string]struct {
		holder           string
		index            int
		renewed, watched time.Duration
		want             string
	}{
		"unheld":                      {"", 0, 0, 0, "1 free, own: false"},
		"another's":                   {"other", 0, 80 * time.Second, 0, "0 free, own: false"},
		"one that an outage has aged": {"other", 0, time.Hour, 0, "0 free, own: false"},
		"a dead node's":               {"other", 0, 106 * time.Second, lastChance, "1 free, own: false"},
		"a dead node's, a day ahead":  {"other", 0, -24 * time.Hour, 76 * time.Second, "1 free, own: false"},
		"its own, however old":        {"me", 0, time.Hour, 0, "1 free, own: true"},
		"another's, beyond the size":  {"other", 1, 0, 0, "0 free, own: false"},
	} {
		leases := make([]coordinationv1.Lease, 2)
		for i := range leases {
			leases[i].Name, leases[i].ResourceVersion = api.TaintPool.Lease(i), "1"
		}
		leases[c.index].Spec = coordinationv1.LeaseSpec{HolderIdentity: &c.holder, RenewTime: &metav1.MicroTime{Time: now.Add(-c.renewed)}}

		sightings := map[string]sighting{}
		readPool(leases, 1, "me", sightings, now.Add(-c.watched))
		readPool(leases, 1, "me", sightings, now.Add(-min(c.watched, lastChance)))
		p := readPool(leases, 1, "me", sightings, now)
		if got := fmt.Sprintf("%d free, own: %t", len(p.free), p.counts); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestADrainedNodesLeaseOutlivesIt(t *testing.T) {
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	for _, c := range []struct {
		seconds int32
		gone    time.Duration
		free    int
	}{{3600, 59 * time.Minute, 0}, {3600, 62 * time.Minute, 1}, {1 << 30, 62 * time.Minute, 1}, {1, 50 * time.Second, 0}} {
		leases := []coordinationv1.Lease{{
			ObjectMeta: metav1.ObjectMeta{Name: api.TaintPool.Lease(0), ResourceVersion: "1"},
			Spec:       coordinationv1.LeaseSpec{HolderIdentity: new("deleted"), LeaseDurationSeconds: &c.seconds, RenewTime: &metav1.MicroTime{Time: now.Add(-c.gone)}},
		}}
		sightings := map[string]sighting{}
		readPool(leases, 1, "me", sightings, now.Add(-lastChance))
		if p := readPool(leases, 1, "me", sightings, now); len(p.free) != c.free {
			t.Errorf("with a duration of %d s, %s after the last renewal, %d are free", c.seconds, c.gone, len(p.free))
		}
	}
}

func TestTheLastHoldersLeaveAPoolThatHasShrunk(t *testing.T) {
	now := metav1.NowMicro()
	var leases []coordinationv1.Lease
	for _, i := range []int{10, 2, 9} {
		leases = append(leases, coordinationv1.Lease{
			ObjectMeta: metav1.ObjectMeta{Name: api.TaintPool.Lease(i), ResourceVersion: "1"},
			Spec:       coordinationv1.LeaseSpec{HolderIdentity: new(fmt.Sprint("node-", i)), RenewTime: &now},
		})
	}
	for node, want := range map[string]bool{"node-2": true, "node-9": true, "node-10": false} {
		if p := readPool(leases, 2, node, map[string]sighting{}, now.Time); p.counts != want {
			t.Errorf("%s keeps its Lease: %t", node, p.counts)
		}
	}
}
