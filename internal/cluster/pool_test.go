package cluster

import (
	"fmt"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeinit/nodeinit/internal/manifests"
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
		"its own, however old":        {"me", 0, time.Hour, 0, "0 free, own: true"},
		"its own, in a pool now less": {"me", 1, 0, 0, "1 free, own: false"},
	} {
		leases := make([]coordinationv1.Lease, 2)
		for i := range leases {
			leases[i].Name, leases[i].ResourceVersion = manifests.TaintPool.Lease(i), "1"
		}
		leases[0].Annotations = map[string]string{manifests.SizeAnnotation: "1"}
		leases[c.index].Spec = coordinationv1.LeaseSpec{HolderIdentity: &c.holder, RenewTime: &metav1.MicroTime{Time: now.Add(-c.renewed)}}

		sightings := map[string]sighting{}
		readPool(manifests.TaintPool, leases, "me", sightings, now.Add(-c.watched))
		readPool(manifests.TaintPool, leases, "me", sightings, now.Add(-min(c.watched, lastChance)))
		p, _ := readPool(manifests.TaintPool, leases, "me", sightings, now)
		if got := fmt.Sprintf("%d free, own: %t", len(p.free), p.counts); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}
