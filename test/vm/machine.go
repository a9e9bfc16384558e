package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/nodeinit/nodeinit/test/lab"
	"github.com/nodeinit/nodeinit/test/lab/netns"
)

const qemu = "qemu-system-x86_64"

// The user data says nothing of nodeinit, and starts nothing but a copy of the journal: the image does the rest.
const userData = `#cloud-config
write_files:
  - {path: /etc/kubernetes/pki/ca.crt, content: %q}
  - {path: /etc/kubernetes/bootstrap-kubelet.conf, permissions: "0600", content: %q}
  - path: /var/lib/kubelet/config.yaml
    content: |
      apiVersion: kubelet.config.k8s.io/v1beta1
      kind: KubeletConfiguration
      cgroupDriver: systemd
      maxPods: %d
      authentication: {x509: {clientCAFile: /etc/kubernetes/pki/ca.crt}}
runcmd:
  - [systemd-run, --property=StandardOutput=file:/dev/virtio-ports/journal, journalctl, --follow, --no-tail, --output=short-monotonic]
`

// Kubelet finds its address by the default route, which ends in the cluster's namespace.
const networkConfig = `version: 2
ethernets:
  lan:
    match: {macaddress: %q}
    set-name: lan
    addresses: [%s/24]
    routes: [{to: 0.0.0.0/0, via: ` + lab.ControlPlaneIP + `}]
`

// machine is a running QEMU. It is in the cluster's namespace, which has no route out.
type machine struct {
	ip        string
	process   *netns.Process
	poweredOn time.Time
}

func powerOn(cluster *lab.Cluster, disk string) (*machine, error) {
	tap, err := cluster.NewTap()
	if err != nil {
		return nil, err
	}
	seed := filepath.Join(cluster.Dir(), "seed")
	if err := writeSeed(seed, cluster, tap); err != nil {
		return nil, err
	}
	console, err := os.Create(filepath.Join(*logs, "console.log"))
	if err != nil {
		return nil, err
	}
	defer console.Close()
	escape := strings.NewReplacer(",", ",,").Replace
	cmd := exec.Command(qemu, "-nodefaults", "-display", "none", "-no-reboot", "-serial", "stdio",
		"-machine", "q35,accel="+*accel, "-cpu", "max", "-smp", "2", "-m", "3G", "-bios", *firmware,
		"-drive", "if=virtio,format=raw,cache=unsafe,file="+escape(disk),
		"-drive", "if=virtio,driver=vvfat,label=CIDATA,readonly=on,dir="+escape(seed),
		"-netdev", "tap,id=lan,script=no,downscript=no,ifname="+tap.Device, "-device", "virtio-net-pci,netdev=lan,romfile=,mac="+tap.MAC,
		"-chardev", "file,id=journal,path="+escape(filepath.Join(*logs, "journal.log")),
		"-device", "virtio-serial-pci", "-device", "virtserialport,chardev=journal,name=journal",
		"-device", "virtio-rng-pci")
	cmd.Stdout, cmd.Stderr = console, console
	m := &machine{ip: tap.IP, poweredOn: time.Now()}
	m.process, err = cluster.Start(cmd)
	return m, err
}

// writeSeed writes what NoCloud reads from a disk with the label CIDATA.
func writeSeed(dir string, cluster *lab.Cluster, tap lab.Tap) error {
	ca, caErr := os.ReadFile(filepath.Join(cluster.Dir(), "pki/ca.crt"))
	bootstrap, bootstrapErr := lab.NodeFile("/etc/kubernetes/bootstrap-kubelet.conf")
	if err := errors.Join(caErr, bootstrapErr); err != nil {
		return err
	}
	return writeFiles(dir, map[string][]byte{
		"meta-data":      fmt.Appendf(nil, "instance-id: %s\nlocal-hostname: %[1]s\n", nodeName),
		"user-data":      fmt.Appendf(nil, userData, ca, bootstrap, lab.VendorMaxPods),
		"network-config": fmt.Appendf(nil, networkConfig, tap.MAC, tap.IP),
	})
}

func (*machine) lastWords() string {
	return fmt.Sprintf("\nThe console:\n%s\nnodeinit's journal:\n%s\nGive -logs DIR to keep all of both.",
		lastLines(filepath.Join(*logs, "console.log"), ""), lastLines(filepath.Join(*logs, "journal.log"), " nodeinit["))
}

// lastLines returns the last lines of a log that contain some text.
func lastLines(path, containing string) string {
	log, _ := os.ReadFile(path) // No log, no lines.
	lines := slices.DeleteFunc(slices.Collect(strings.Lines(string(log))), func(line string) bool { return !strings.Contains(line, containing) })
	return strings.Join(lines[max(0, len(lines)-25):], "")
}
