package doctor

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/api"
)

func TestWhichTaintsADeschedulerActsOn(t *testing.T) {
	policy := func(enabled, args string) string {
		return "profiles: [{plugins: {deschedule: {enabled: [" + enabled + "]}}, pluginConfig: [{name: DefaultEvictor, args: {nodeFit: true}}, {name: " + taintsPlugin + ", args: {" + args + "}}]}]"
	}
	for text, want := range map[string][2]bool{
		policy(taintsPlugin, ""):                                            {true, false},
		policy(taintsPlugin, "includePreferNoSchedule: true"):               {true, true},
		policy(taintsPlugin, "includedTaints: [a, "+api.StatusTaintKey+"]"): {true, false},
		policy(taintsPlugin, "includedTaints: [a]"):                         {},
		policy(taintsPlugin, "excludedTaints: ["+api.StatusTaintKey+"]"):    {},
		policy("RemoveDuplicates", ""):                                      {},
		"-----BEGIN CERTIFICATE-----":                                       {},
	} {
		if got := [2]bool{evictsFor(text, corev1.TaintEffectNoSchedule), evictsFor(text, corev1.TaintEffectPreferNoSchedule)}; got != want {
			t.Errorf("got %v for NoSchedule and PreferNoSchedule, from %s", got, text)
		}
	}
}
