package userdata

import (
	"cmp"
	"encoding/base64"
	"encoding/json"

	"github.com/nodeinit/nodeinit/internal/config"
)

// installUnit installs nodeinit in the MIME and Ignition formats. With a unit, systemd delays kubelet's start until the
// installation has ended or timed out, no matter who starts kubelet.

const installUnit = "nodeinit-install.service"

// unit returns a unit that runs a script once, and then removes the script and its own link. JobTimeoutSec also covers the
// time in systemd's queue.
func (o Options) unit(script, after string) string {
	return `[Unit]
Description=Install nodeinit
ConditionPathExists=` + script + "\n" + after + `Before=` + cmp.Or(o.KubeletUnit, config.Default().Kubelet.Unit) + ` kubeadm.service cloud-final.service
JobTimeoutSec=90
[Service]
Type=oneshot
TimeoutStartSec=45
StandardOutput=journal+console
ExecStart=/bin/sh ` + script + `
ExecStopPost=/bin/rm -f ` + script + " /etc/systemd/system/multi-user.target.wants/" + installUnit + "\n"
}

// mime renders the MIME format as a cloud-init boot hook. cloud-init orders other scripts by their names, which Karpenter
// drops, so only a boot hook is sure to run first.
//
// A boot hook runs at each boot, so a successful install leaves a marker file in cloud-init's directory for this instance.
// The network is up when boot hooks run. The unit does not wait for network-online.target, because that target would wait
// for cloud-init, which may be waiting for kubelet.
func (o Options) mime(c content) string {
	const script, mark = "/run/nodeinit-install", "/var/lib/cloud/instance/nodeinit"
	return `MIME-Version: 1.0
Content-Type: multipart/mixed; boundary="nodeinit"

--nodeinit
Content-Type: text/cloud-boothook; charset="us-ascii"

#!/bin/sh
[ -e ` + mark + ` ] && exit
` + c.writeCommand() +
		"(umask 077 && cat >" + script + ") <<'END'\n" + o.commands(c) + " && touch " + mark + "\nEND\n" +
		"cat >/run/systemd/system/" + installUnit + " <<'END'\n" + o.unit(script, "") + "END\n" +
		"systemctl start --no-block " + installUnit + "\n\n--nodeinit--\n"
}

// ignition renders the Ignition format. The unit does the download, because Ignition's own download takes one URL for all
// architectures, and fails the whole boot if that URL fails.
func (o Options) ignition(c content) string {
	type contents struct {
		Source      string `json:"source"`
		Compression string `json:"compression,omitempty"`
	}
	type file struct {
		Path      string   `json:"path"`
		Mode      int      `json:"mode"`
		Overwrite bool     `json:"overwrite"`
		Contents  contents `json:"contents"`
	}
	type service struct {
		Name     string `json:"name"`
		Enabled  bool   `json:"enabled"`
		Contents string `json:"contents"`
	}
	var document struct {
		Ignition struct {
			Version string `json:"version"`
		} `json:"ignition"`
		Storage struct {
			Files []file `json:"files"`
		} `json:"storage"`
		Systemd struct {
			Units []service `json:"units"`
		} `json:"systemd"`
	}
	document.Ignition.Version = "3.3.0"
	add := func(path string, c content) {
		if c.encoding == literal {
			c.text = base64.StdEncoding.EncodeToString([]byte(c.text))
		}
		compression := map[encoding]string{gzipped: "gzip"}[c.encoding]
		document.Storage.Files = append(document.Storage.Files, file{path, 0o600, true, contents{"data:;base64," + c.text, compression}})
	}
	if c.text != "" {
		add(config.DefaultPath, c)
	}
	const script = "/etc/nodeinit/install"
	add(script, content{text: o.commands(c) + "\n"})
	unit := o.unit(script, "Wants=network-online.target\nAfter=network-online.target\n")
	document.Systemd.Units = []service{{installUnit, true, unit + "[Install]\nWantedBy=multi-user.target\n"}}

	text, _ := json.MarshalIndent(document, "", "  ") // It holds only text, numbers and booleans.
	return string(text) + "\n"
}
