package platform

var kops = platform{
	id: Kops, name: "kops", startsKubelet: true,
	files: []file{
		{path: "opt/kops"},
		{path: "etc/systemd/system/kops-configuration.service"},
		{path: "lib/systemd/system/kops-configuration.service"},
		{path: "usr/lib/systemd/system/kops-configuration.service"},
	},
}

var aks = platform{
	id: AKS, name: "AKS", startsKubelet: true,
	files: []file{{path: "opt/azure/containers"}, {path: "etc/systemd/system/aks-node-controller.service"}},
}
