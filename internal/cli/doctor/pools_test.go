package doctor

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/cli/fleet"
)

func TestPools(t *testing.T) {
	// Each letter is a node that is 2 minutes younger than the last: released, held, or without nodeinit.
	for pool, want := range map[string]string{"rrr": "", "rrh": "", "h": "", "rhhh": "3 of its 4", "hhrr": "", "wwrr": "", "rwrw": "2 of the 4 nodes", "www": ""} {
		now := time.Now()
		var nodes []fleet.Node
		for i, letter := range pool {
			created := metav1.NewTime(now.Add(-2 * time.Minute * time.Duration(len(pool)-i)))
			object := &corev1.Node{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: created, Labels: map[string]string{"karpenter.sh/nodepool": "a"}}}
			nodes = append(nodes, fleet.Node{Object: object, Phase: map[rune]api.Phase{'r': api.Released, 'h': api.Holding}[letter]})
		}
		var r Report
		if r.pools(nodes, now); (want == "") != (len(r.Findings) == 0) || !strings.Contains(r.Text(), want) {
			t.Errorf("%s: got %+v, want %q", pool, r.Findings, want)
		}
	}
}
