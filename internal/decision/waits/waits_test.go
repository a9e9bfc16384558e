package waits

import "testing"

// The names are in state files and on Nodes that earlier releases have written.
func TestEachNameReadsBackAsItsID(t *testing.T) {
	stored := map[string]ID{
		"taint": OwnTaint.ID(), "taint example.com/a": OthersTaint.Of("example.com/a"), "DaemonSets": DaemonSetList.ID(), "DaemonSet ns/a": DaemonSet.Of("ns/a"),
		"the wave to 30 pods": Wave.Of("30"), "a Lease to drain": Lease.Of("drain"), "check pods": Check.Of("pods"), "Karpenter": Controller.Of("Karpenter"),
	}
	for name, want := range stored {
		if got := Parse(name); got != want || want.String() != name {
			t.Errorf("%q reads as %#v, and %#v is written as %q", name, got, want, want)
		}
	}
	for kind := Config; kind <= Controller; kind++ {
		if name := kind.Of("x").String(); Parse(name).Kind != kind {
			t.Errorf("kind %d has the name %q, which reads as %#v", kind, name, Parse(name))
		}
	}
}
