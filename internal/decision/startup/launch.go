package startup

import (
	"cmp"
	"time"

	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/decision/observed"
	"github.com/nodeinit/nodeinit/internal/decision/waits"
)

// bootstrapperGrace is how long nodeinit waits, once kubelet's files appear, for the program that wrote them to start kubelet itself.
const bootstrapperGrace = 2 * time.Second

// Launch is how far kubelet's first start in this boot has come. Its JSON is a stored format.
type Launch struct {
	// Began is when nodeinit first ran.
	Began observed.Instant `json:"began,omitempty"`
	Stage LaunchStage      `json:"stage,omitempty"`
	// FilesSince is when kubelet, after lacking its unit or a file, was first seen to have them all.
	FilesSince observed.Instant `json:"filesSince,omitempty"`
}

// A LaunchStage is a step of kubelet's first start. It is empty at first.
type LaunchStage string

// The stages.
const (
	FilesMissing   LaunchStage = "FilesMissing"
	StartRequested LaunchStage = "StartRequested"
	// KubeletStarted keeps nodeinit from starting a kubelet that someone has stopped.
	KubeletStarted LaunchStage = "KubeletStarted"
)

// launchKubelet starts kubelet at most once in a boot. After that, restarts are up to systemd and the operator.
func (s *step) launchKubelet() {
	kubelet, launch, start := s.seen.Kubelet, &s.Launch, s.cfg.Kubelet.Start
	launch.Began = cmp.Or(launch.Began, s.clock.Now)
	switch {
	case kubelet.Running && kubelet.Startable:
		byOthers := s.Machine.NodeUID == "" && launch.Stage != StartRequested && launch.Stage != KubeletStarted
		s.Machine.OthersStartKubelet = s.Machine.OthersStartKubelet || kubelet.Enabled || byOthers
		launch.Stage = KubeletStarted
	case kubelet.Running, launch.Stage == KubeletStarted, start == config.StartNever:
	case start == config.StartAlways:
		s.result.StartKubelet = kubelet.Loaded
	case kubelet.Bootstrapper != "":
	case !kubelet.Startable:
		launch.Stage, launch.FilesSince = cmp.Or(launch.Stage, FilesMissing), 0
	case s.whyNotStarted().Code != waits.Reported, s.Machine.For(kubelet.NodeName).OthersStartKubelet:
	case launch.Stage == FilesMissing:
		launch.FilesSince = cmp.Or(launch.FilesSince, s.clock.Now)
		s.result.StartKubelet = kubelet.Loaded && s.clock.Elapsed(bootstrapperGrace, launch.FilesSince)
	default:
		s.result.StartKubelet = kubelet.Loaded
	}
	if s.result.StartKubelet {
		launch.Stage = StartRequested
	}
}

// whyNotStarted says why kubelet is not running: nodeinit's reason for not starting it if there is one, or else what systemd reports.
func (s *step) whyNotStarted() waits.Reason {
	kubelet := s.seen.Kubelet
	switch others := s.Machine.For(kubelet.NodeName).OthersStartKubelet; {
	case s.cfg.Kubelet.Start != config.StartAuto, s.Launch.Stage == KubeletStarted, kubelet.Bootstrapper != "", !kubelet.Startable:
	case others && !kubelet.Enabled:
		return waits.Reason{Code: waits.KubeletNotEnabled}
	// No deadline: kubelet registers its taints only once, and without nodeinit it would not have started yet either.
	case !others && kubelet.Provisioner != "":
		return waits.Reason{Code: waits.ProvisionerRuns, Subject: kubelet.Provisioner}
	}
	return waits.From(kubelet.Down)
}

func (s *step) kubeletWait() waits.Wait {
	return waits.Wait{For: waits.Kubelet.ID(), Reason: s.whyNotStarted()}
}
