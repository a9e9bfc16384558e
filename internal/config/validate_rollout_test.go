package config

import (
	"strings"
	"testing"
)

func TestRampsRolloutLabelsAndLiftedBy(t *testing.T) {
	for body, want := range map[string]string{
		"maxPods: {ramp: [20, 50]}":                        "",
		"maxPods: {ramp: [20, 20]}":                        "maxPods.ramp[1]: 20 is not above 20",
		"maxPods: {ramp: [0]}":                             "above zero",
		"maxPods: {ramp: [20], startup: none}":             "does not reduce it",
		"maxPods: {ramp: [20]}\ntaint: {key: a.example/b}": "does not reduce it",

		"rolloutLabels: [{key: logging, value: 'true'}, {key: k8s.io}, {key: a.node.kubernetes.io/b}]": "",
		"rolloutLabels: [{key: node-role.kubernetes.io/worker}]":                                       "a node may not set",
		"rolloutLabels: [{key: node-restriction.kubernetes.io/a}]":                                     "a node may not set",
		"rolloutLabels: [{key: nodeinit/phase}]":                                                       "set by nodeinit",
		"rolloutLabels: [{key: a}, {key: a, value: b}]":                                                "already set by rolloutLabels[0]",
		"rolloutLabels: [{key: a, value: 'b c'}]":                                                      "not a label's value",
		"rolloutLabels: [{value: a}]":                                                                  "rolloutLabels[0].key",

		"taint: {liftedBy: kubeconfig}":                                                           "taint.kubeconfig",
		"taint: {kubeconfig: /a}":                                                                 "only with liftedBy: kubeconfig",
		"taint: {liftedBy: controller}":                                                           "",
		"taint: {liftedBy: controller, key: a}":                                                   "only keys under readiness.k8s.io/",
		"taint: {liftedBy: controller}\nmaxPods: {startup: 9, ramp: [20]}":                        "needs a change of taints",
		"taint: {liftedBy: controller}\nchecks: [{name: a, file: {path: /}, whenFailing: taint}]": "needs a change of taints",
	} {
		_, err := Parse("c.yaml", []byte("apiVersion: nodeinit/v1\nkind: Config\n"+body))
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", body, err, want)
		}
	}
}
