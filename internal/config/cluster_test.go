package config

import (
	"strings"
	"testing"
	"time"
)

func TestWhatAClusterConfigMayNotHold(t *testing.T) {
	for body, want := range map[string]string{
		"checks: [{name: a, exec: {command: [id]}}]":                 "c:3: checks[0].exec: cannot come from the cluster, since it names a program",
		"checks: [{name: a, <<: {exec: {command: [id]}}}]":           "names a program",
		"checks: [{name: a, disk: {path: /}}]":                       "add write: false",
		"deadline: {run: [reboot]}":                                  "deadline.run",
		"<<: {deadline: {run: [reboot]}}":                            "deadline.run",
		"images: {credentialProviders: {config: /a, binDir: /b}}":    "images.credentialProviders",
		"images: {archives: [/var/lib/kubelet/pods/a.tar]}":          "images.archives",
		"images: {manifests: [/etc]}":                                "images.manifests",
		"images: {pullSecrets: true}":                                "images.pullSecrets",
		"images: {concurrency: 10}":                                  "kubelet hook",
		"images: {<<: {startJitter: 1s}}":                            "kubelet hook",
		"images: {<<: {concurrency: 10}}":                            "",
		"mode: enforce":                                              "",
		"<<: {taint: {key: a.example/b}}":                            "taint: cannot come",
		"maxPods: {startup: 5}":                                      "maxPods: cannot come",
		"kubelet: {start: never}":                                    "kubelet: cannot come",
		"metrics: {textfile: /etc/a.prom}":                           "a file to write",
		"configFrom: {configMap: a/b}":                               "configFrom: cannot come",
		"check: []":                                                  `did you mean "checks"`,
		"checks: [{name: a, disk: {path: /, write: false}}]\ndrain:": "",
	} {
		_, err := ParseCluster("c", []byte(head+body))
		if (err == nil) != (want == "") || err != nil && (!strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n")) {
			t.Errorf("%s: got %v, want %q", body, err, want)
		}
	}
}

func TestAClusterConfigReplacesTopLevelKeys(t *testing.T) {
	over := func(fileBody, body string) (Config, Cluster, error) {
		t.Helper()
		file, fileErr := Parse("f", []byte(head+"configFrom: {configMap: a/b}\n"+fileBody))
		cluster, err := ParseCluster("c", []byte(head+body))
		if fileErr != nil || err != nil {
			t.Fatal(fileErr, err)
		}
		merged, err := cluster.Over(file)
		return merged, cluster, err
	}
	got, _, err := over("stableFor: 5s\ndeadline: {optional: 1s, run: [halt]}\nimages: {pull: [a], concurrency: 2, engine: cri}\nchecks: [{name: a, exec: {command: [id]}}]",
		"deadline: {required: 1h}\nimages: {pull: [b]}\nchecks: []")
	want := Default()
	want.StableFor, want.Deadline.Required, want.Images.Pull, want.Images.Concurrency = 5*time.Second, time.Hour, ImagesOf("b"), 2
	if err != nil || got.Hash() != want.Hash() {
		t.Errorf("got %+v, %v", got, err)
	}
	if got, cluster, err := over("", "checks: [{name: a, file: {path: /}}]"); err != nil || got.Hash() != cluster.Hash() {
		t.Errorf("over a file with nothing else, the hash is %s, not %s: %v", got.Hash(), cluster.Hash(), err)
	}
	if got, _, err := over("checks: [{name: a, file: {path: /}}]", "checks:"); err != nil || len(got.Checks) != 1 {
		t.Errorf("a list with no value replaced the file's: got %+v, %v", got.Checks, err)
	}
	file := "deadline: {required: 30m}\nchecks: [{name: a, exec: {command: [sh, -c, \"\\n\\ttrue\\n\"]}}]"
	if got, _, err := over(file, "stableFor: 12m"); err != nil || got.AfterReboot(Default()).Deadline.Required != 10*time.Minute || got.AfterReboot(Default()).StableFor != 0 {
		t.Errorf("got %+v, %v", got, err)
	}
	if _, _, err := over("taint: {liftedBy: controller}", "checks: [{name: a, file: {path: /}, whenFailing: taint}]"); err == nil || !strings.Contains(err.Error(), "together with the node's file: checks[0]") {
		t.Errorf("got %v", err)
	}
}
