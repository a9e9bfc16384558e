package main

import (
	"fmt"
	"io"

	"github.com/urfave/cli/v2"
)

// example is a line for a shell, and what it is for.
type example struct{ purpose, line string }

// examples are shown by --help and in the man page, by command. The program's own are under "".
var examples = map[string][]example{
	"": {
		{"Prepare the cluster, once", "nodeinit manifests --apply"},
		{"On a new node, before kubelet starts", "nodeinit install --start"},
		{"See what the node waits for", "nodeinit status"},
		{"See a command's flags and examples", "nodeinit plan --help"},
	},
	"run": {
		{"Bring this node up by hand, and end at its release", "nodeinit run --once"},
		{"See what another config would do, and change nothing", "nodeinit run --dry-run --config new.yaml"},
	},
	"install": {
		{"In user data, before whatever starts kubelet; also after replacing the binary", "nodeinit install --start"},
		{"Into a mounted image, whose nodes are held until user data gives them a config", "nodeinit install --root /mnt/image --require-config"},
	},
	"uninstall": {
		{"Leave the node as if nodeinit had never run", "nodeinit uninstall"},
		{"On a node whose cluster is gone", "nodeinit uninstall --force --timeout 5s"},
	},
	"manifests": {
		{"Prepare the cluster, or upgrade what it has", "nodeinit manifests --apply"},
		{"For the nodes' own config, and a cluster with a private registry", "nodeinit manifests --apply --config config.yaml --pause-image registry.example/pause:3.10"},
		{"For a Git repository; run --apply once that is synced", "nodeinit manifests --no-grant > nodeinit.yaml"},
	},
	"cloud-init": {
		{"For an image that has nodeinit", "nodeinit cloud-init --config config.yaml > user-data"},
		{"For one that lacks it", "nodeinit cloud-init --config config.yaml --binary-url https://files.example/nodeinit --sha256 $SUM"},
		{"For an EKS launch template", "nodeinit cloud-init --config config.yaml --mime"},
	},
	"plan": {
		{"What a GPU node of your current cluster would get", "nodeinit plan --labels pool=gpu --taints nvidia.com/gpu:NoSchedule"},
		{"From a chart, with no cluster", "helm template cilium cilium/cilium -n kube-system | nodeinit plan -n kube-system -f -"},
		{"Fill the images and the cap into a config", "nodeinit plan --config config.yaml -f daemonsets/ -o config > planned.yaml"},
	},
	"pull": {
		{"Pull what the config names", "nodeinit pull"},
		{"Pull the images of the DaemonSets that land on a GPU node", "nodeinit pull -f daemonsets/ --labels pool=gpu"},
		{"Pull one image", "nodeinit pull registry.example/cilium:v1.18.2"},
	},
	"release": {
		{"Release this node, and follow that", "nodeinit release && nodeinit status --watch"},
	},
	"hold": {
		{"Before work on the node", "nodeinit hold"},
		{"After it", "nodeinit hold --undo"},
	},
	"status": {
		{"Wait for the release", "nodeinit status --watch"},
		{"List what is awaited, for a script", "nodeinit status -o json | jq -r '.waiting[].name'"},
	},
	"check": {
		{"Run this node's checks", "nodeinit check"},
		{"Try a config's checks before it goes live", "nodeinit check --config new.yaml"},
	},
	"doctor": {
		{"On a node that is stuck, or before a rollout", "nodeinit doctor"},
		{"With a config that is not live yet", "nodeinit doctor --config new.yaml"},
	},
	"validate": {
		{"Check a file", "nodeinit validate --config config.yaml"},
		{"List its mistakes for a program", "nodeinit validate --config config.yaml -o json"},
	},
	"schema": {
		{"Save the schema beside your configs", "nodeinit schema > nodeinit.schema.json"},
	},
	"completion": {
		{"For this bash", "source <(nodeinit completion bash)"},
		{"For every zsh", "nodeinit completion zsh > /usr/local/share/zsh/site-functions/_nodeinit"},
		{"For every fish", "nodeinit completion fish > ~/.config/fish/completions/nodeinit.fish"},
	},
	"man": {
		{"Read the page", "nodeinit man | man -l -"},
		{"Install it", "nodeinit man > /usr/local/share/man/man8/nodeinit.8"},
	},
}

// The library has this one hook for all help. Through it, examples cost nothing until they are shown.
func init() { cli.HelpPrinter = printHelp }

func printHelp(w io.Writer, template string, subject any) {
	cli.HelpPrinterCustom(w, template, subject, nil)
	name := ""
	if command, ok := subject.(*cli.Command); ok {
		name = command.Name
	}
	for i, e := range examples[name] {
		if i == 0 {
			fmt.Fprint(w, "\nEXAMPLES:")
		}
		fmt.Fprintf(w, "\n   # %s\n   %s\n", e.purpose, e.line)
	}
}
