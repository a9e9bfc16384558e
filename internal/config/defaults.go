package config

import (
	"reflect"
	"time"

	"github.com/nodeinit/nodeinit/internal/api"
)

// Default is the configuration of a node that has no file.
func Default() Config {
	return Config{
		APIVersion: APIVersion,
		Kind:       Kind,
		Mode:       Enforce,
		Deadline:   Deadline{Optional: 3 * time.Minute, Required: 10 * time.Minute, Then: ThenHold},
		Taint:      Taint{Key: api.DefaultTaintKey, LiftedBy: ByToken},
		MaxPods:    MaxPods{Startup: AutoMaxPods, RampTimeout: 30 * time.Second},
		Kubelet:    Kubelet{Unit: "kubelet.service", Start: StartAuto},
		DaemonSets: DaemonSets{Discover: true, Readiness: AutoReadiness, CordonWindow: AutoWindow},
		Images:     Images{Concurrency: 10, Engine: AutoEngine, StartContainerd: StartAuto, PendingPods: AutoPendingPods, PendingLimit: PendingLimit{Images: 8, Size: 4 << 30}},
		Drain:      Drain{Timeout: 10 * time.Minute},
	}
}

func defaultCheck() Check {
	return Check{WhenFailing: Report, Interval: 10 * time.Second, Timeout: 3 * time.Second, FailureThreshold: 3, SuccessThreshold: 1}
}

// itemDefaults returns the defaults, by key, of a section that Default cannot fill in because it is part of a list's item.
func itemDefaults(section reflect.Type) map[string]any {
	defaults := map[string]any{}
	for _, item := range defaultItems {
		if reflect.TypeOf(item) != section {
			continue
		}
		for field, value := range reflect.ValueOf(item).Fields() {
			if !value.IsZero() {
				defaults[field.Tag.Get("json")] = value.Interface()
			}
		}
	}
	return defaults
}

var defaultItems = []any{
	defaultCheck(),
	DiskCheck{Write: true},
	ResourceCheck{Min: 1},
	NodeConditionCheck{Status: "True"},
	ExecCheck{ExitCodes: ProbeExitCodes},
	RolloutLabel{Spread: 10 * time.Minute},
}
