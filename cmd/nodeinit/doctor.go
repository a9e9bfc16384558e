package main

import (
	"errors"
	"os"

	"github.com/urfave/cli/v2"

	"github.com/nodeinit/nodeinit/internal/config"
	"github.com/nodeinit/nodeinit/internal/doctor"
	"github.com/nodeinit/nodeinit/internal/host"
	"github.com/nodeinit/nodeinit/internal/service"
)

func doctorCommand() *cli.Command {
	return &cli.Command{
		Name:        "doctor",
		Usage:       "say whether this host and its cluster will work, with the fix for each finding",
		Description: "It changes nothing: its writes to the API server are dry runs. The exit status is 1 if it finds a problem.",
		Flags:       []cli.Flag{outputFlag()},
		Action:      runDoctor,
	}
}

func runDoctor(c *cli.Context) error {
	if os.Geteuid() != 0 {
		return errors.New("doctor needs kubelet's credentials and containerd's socket; run it as root")
	}
	file := hostConfigOf(c)
	p := doctor.Patient{ConfigPath: file.path}
	if p.Config, p.ConfigErr = file.load(); p.ConfigErr != nil {
		p.Config = config.Default()
	}
	defer catchSignals(c)()
	if systemd, err := service.Connect(c.Context); err == nil {
		defer systemd.Close()
		p.Systemd = systemd
	}
	p.Kubelet, _ = host.FindKubelet(c.Context, p.Systemd, p.Config.Kubelet.Unit) // The finding on the hook says what is wrong with its unit.
	if _, err := os.Stat(p.Kubelet.Settings.Kubeconfig); err == nil {
		p.Client = lifterClient(p.Kubelet, p.Config)
	}

	if store, err := host.Store(); err == nil {
		status, _ := readStatus(store) // The finding on the service says if there is none.
		p.NotReduced = status.MaxPodsReason
	}

	findings := doctor.Examine(c.Context, p)
	if err := output(c, findings, findings.Text()); err != nil || findings.Healthy() {
		return err
	}
	return errNo
}
