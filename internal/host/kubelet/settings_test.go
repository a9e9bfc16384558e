package kubelet

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/input"
)

// tree writes files into a new directory. A name that ends in "/" is a directory.
func tree(t *testing.T, files map[string]string) string {
	t.Helper()
	root := t.TempDir()
	for name, content := range files {
		dir, base := filepath.Split(name)
		must(t, os.MkdirAll(filepath.Join(root, dir), 0o755))
		if base != "" {
			must(t, os.WriteFile(filepath.Join(root, name), []byte(content), 0o644))
		}
	}
	return root
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func noSchedule(key, value string) corev1.Taint {
	return corev1.Taint{Key: key, Value: value, Effect: corev1.TaintEffectNoSchedule}
}

func TestResolve(t *testing.T) {
	const base = "kind: KubeletConfiguration\nmaxPods: 58\nregisterWithTaints:\n- {key: a, effect: NoSchedule}\n"
	fromBase := func(s *Settings, _ string) { s.MaxPods, s.Taints = 58, []corev1.Taint{noSchedule("a", "")} }
	host, err := os.Hostname()
	must(t, err)

	for _, tt := range []struct {
		name, command string
		files         map[string]string
		want          func(s *Settings, dir string) // what differs from the defaults
	}{
		{"defaults", "kubelet", nil, func(*Settings, string) {}},
		{"config", "kubelet --config c", map[string]string{"c": base}, fromBase},
		{"config saved on Windows", "kubelet --config c", map[string]string{"c": "\ufeff" + strings.ReplaceAll(base, "\n", "\r\n")}, fromBase},
		{"config after empty documents", "kubelet --config c", map[string]string{"c": "---\n# nothing\n---\n" + base + "---\n"}, fromBase},
		{"config in JSON with tabs", "kubelet --config c", map[string]string{"c": "{\n\t\"maxPods\": 58,\n\t\"registerWithTaints\": [{\"key\": \"a\", \"effect\": \"NoSchedule\"}]\n}"}, fromBase},
		{"zero and miscased keys leave the default", "kubelet --config c", map[string]string{"c": "maxPods: 0\npodspercore: 3"}, func(*Settings, string) {}},
		{"the flag's zero is real", "kubelet --max-pods=0", nil, func(s *Settings, _ string) { s.MaxPods = 0 }},
		{
			"drop-ins go in order, into directories, and replace lists", "kubelet --config=c --config-dir=d",
			map[string]string{
				"c": base, "d/10.conf": "maxPods: 20\npodsPerCore: 4", "d/15.conf": "", "d/99.yaml": "maxPods: 99",
				"d/20/x.conf": "maxPods: 30\nregisterWithTaints: [{key: b, value: c, effect: NoSchedule}]",
			},
			func(s *Settings, _ string) {
				s.MaxPods, s.PodsPerCore, s.Taints = 30, 4, []corev1.Taint{noSchedule("b", "c")}
			},
		},
		{"null in a drop-in restores the default", "kubelet --config=c --config-dir=d", map[string]string{"c": base, "d/1.conf": "maxPods: null\nregisterWithTaints: null"}, func(*Settings, string) {}},
		{
			"flags win wherever they stand, and the last of them",
			"kubelet --max-pods 7 --register-with-taints=x:NoSchedule --config=c --config-dir=d --fail-swap-on --max_pods=0x10 -v 2 --register-with-taints y=1:NoSchedule,gone-",
			map[string]string{"c": base, "d/1.conf": "maxPods: 20"},
			func(s *Settings, _ string) { s.MaxPods, s.Taints = 16, []corev1.Taint{noSchedule("y", "1")} },
		},
		{"an empty flag clears the taints", "kubelet --config=c --register-with-taints=", map[string]string{"c": base}, func(s *Settings, _ string) { s.MaxPods = 58 }},
		{"labels accumulate", "kubelet --node-labels=a=1,b --node-labels a=2,,c=3", nil, func(s *Settings, _ string) { s.Labels = map[string]string{"a": "2", "b": "", "c": "3"} }},
		{"the name is lower case", "kubelet --hostname-override=Node-1", nil, func(s *Settings, _ string) { s.NodeName = "node-1" }},
		{"a wrapper's options are not kubelet's", "env HOME=/var/lib/kubelet nice --config=other -n 1 -- /opt/kubelet --max-pods=9", nil, func(s *Settings, _ string) { s.MaxPods = 9 }},
		{
			"relative paths", "kubelet --config=etc/c --root-dir=data", map[string]string{"etc/c": "staticPodPath: manifests"},
			func(s *Settings, dir string) { s.StaticPodPath, s.RootDir = dir+"/etc/manifests", dir+"/data" },
		},
		{
			"the image endpoint follows the runtime's", "kubelet --config=c", map[string]string{"c": "containerRuntimeEndpoint: unix:///r\nimageGCHighThresholdPercent: 0"},
			func(s *Settings, _ string) {
				s.RuntimeEndpoint, s.ImageEndpoint, s.ImageGCHighPercent = "unix:///r", "unix:///r", 0
			},
		},
		{
			"before the bootstrapper", "kubelet --config=c --config-dir=d --kubeconfig=k --bootstrap-kubeconfig=b", nil,
			func(s *Settings, dir string) {
				s.Kubeconfig, s.BootstrapKubeconfig = dir+"/k", dir+"/b"
				s.Missing = []string{dir + "/c", dir + "/d", dir + "/k", dir + "/b"}
			},
		},
		{
			"one kubeconfig is enough", "kubelet --kubeconfig=k --bootstrap-kubeconfig=b", map[string]string{"b": ""},
			func(s *Settings, dir string) { s.Kubeconfig, s.BootstrapKubeconfig = dir+"/k", dir+"/b" },
		},
	} {
		t.Run(tt.name, func(t *testing.T) {
			dir := tree(t, tt.files)
			t.Chdir(dir)
			want := Settings{
				MaxPods: 110, ImageGCHighPercent: 85, NodeName: strings.ToLower(host), RootDir: "/var/lib/kubelet",
				RuntimeEndpoint: "unix:///run/containerd/containerd.sock", ImageEndpoint: "unix:///run/containerd/containerd.sock",
			}
			tt.want(&want, dir)
			got, err := Resolve(strings.Fields(tt.command))
			must(t, err)
			if diff := cmp.Diff(want, got, cmpopts.IgnoreFields(Settings{}, "Program")); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestResolveRefuses(t *testing.T) {
	dir := tree(t, map[string]string{
		"empty": "# soon\n", "broken": "a: 1\nb: c: d\n", "list": "- 1", "typed": "maxPods: many", "kubeconfig": "kind: Config",
		"effectless": "registerWithTaints: [{key: a}]", "comma": "registerWithTaints: [{key: a, value: 'b,c', effect: NoSchedule}]",
		"huge": strings.Repeat("#", input.MaxFileSize+1), "d/1.conf": "podsPerCore: []",
	})
	must(t, syscall.Mkfifo(dir+"/pipe", 0o644))
	for flag, want := range map[string]string{
		"--config=empty":           "/empty: it is empty",
		"--config=broken":          "/broken: yaml: line 2",
		"--config=list":            "must be a mapping",
		"--config=typed":           `/typed: maxPods: a string`,
		"--config=kubeconfig":      "not KubeletConfiguration",
		"--config=effectless":      "use NoSchedule",
		"--config=comma":           "a=b,c:NoSchedule",
		"--config=huge":            "at most 1 MiB",
		"--config=pipe":            "regular file",
		"--config-dir=d":           "/d/1.conf: podsPerCore",
		"--max-pods=ten":           `--max-pods: "ten"`,
		"--max-pods":               "no value",
		"--register-with-taints=a": "key[=value]:effect",
	} {
		s, err := resolve([]string{"kubelet", "--kubeconfig=/k", flag}, dir)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", flag, err, want)
		}
		if s.Kubeconfig != "/k" {
			t.Errorf("%s: the other flags were lost", flag)
		}
	}
}

func TestCapacity(t *testing.T) {
	for perCore, want := range map[int]int{0: 110, 10: 40, 100: 110} {
		if got := (Settings{MaxPods: 110, PodsPerCore: perCore}).Capacity(4); got != want {
			t.Errorf("podsPerCore %d: got %d, want %d", perCore, got, want)
		}
	}
}

func TestPodsOnDisk(t *testing.T) {
	dir := tree(t, map[string]string{"used/pods/a/": "", "used/pods/b/": "", "used/pods/lost+found/": "", "used/pods/note": "", "odd/pods": ""})
	for name, want := range map[string]int{"used": 2, "new": 0} {
		if got, err := (Settings{RootDir: dir + "/" + name}).PodsOnDisk(); err != nil || got != want {
			t.Errorf("%s: got %d, %v; want %d", name, got, err, want)
		}
	}
	if _, err := (Settings{RootDir: dir + "/odd"}).PodsOnDisk(); err == nil {
		t.Error("a directory that cannot be listed counted as empty")
	}
}

func TestStaticPods(t *testing.T) {
	dir := tree(t, map[string]string{"a.yaml": "x", "b.bak": "x", ".hidden": "x", "empty": "", "sub/c.yaml": "x"})
	for path, want := range map[string]int{dir: 2, dir + "/a.yaml": 1, dir + "/absent": 0, "": 0} {
		if got := (Settings{StaticPodPath: path}).StaticPods(); got != want {
			t.Errorf("%q: got %d, want %d", path, got, want)
		}
	}
}

// Whatever kubelet's own flags are, nodeinit's flags add the taint and the reduced maxPods, and lose nothing.
func FuzzAppendedArgs(f *testing.F) {
	f.Add("--max-pods 3 --register-with-taints=a=b:NoExecute,c:NoSchedule --node-labels=x")
	f.Add("--register_with_taints ours=1:NoSchedule,ours:NoExecute,ours:NoExecute -v 2")
	f.Fuzz(func(t *testing.T, line string) {
		argv := append([]string{"kubelet"}, strings.Split(line, " ")...)
		if strings.Contains(line, "config") || slices.Contains(argv, "--") {
			t.Skip("would read this machine's files, or is refused by the generator")
		}
		before, err := resolve(argv, "/")
		if err != nil {
			return
		}
		ours := noSchedule("ours", "")
		after, err := resolve(append(argv, Args(before, &ours, 5)...), "/")
		must(t, err)
		for _, want := range append(before.Taints, ours) {
			others := slices.DeleteFunc(slices.Clone(after.Taints), func(got corev1.Taint) bool { return got.MatchTaint(&want) })
			if len(others) != len(after.Taints)-1 {
				t.Errorf("%v is not in %v exactly once", want, after.Taints)
			}
		}
		before.Taints, before.MaxPods = after.Taints, 5
		if diff := cmp.Diff(before, after); diff != "" {
			t.Error(diff)
		}
	})
}
