package kubelet

import (
	"os"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/host/systemd/syntax"
)

func TestArgs(t *testing.T) {
	ours := noSchedule("ours", "")
	for _, tt := range []struct {
		vendor  []corev1.Taint
		taint   *corev1.Taint
		maxPods int
		want    string
	}{
		{[]corev1.Taint{noSchedule("a", "")}, nil, 0, ""},
		{nil, nil, 4, "--max-pods=4"},
		{[]corev1.Taint{noSchedule("a", "b")}, &ours, 16, "--register-with-taints=a=b:NoSchedule,ours:NoSchedule --max-pods=16"},
		{[]corev1.Taint{noSchedule("ours", "theirs")}, &ours, -1, "--register-with-taints=ours=theirs:NoSchedule"},
		{[]corev1.Taint{{Key: "ours", Effect: "NoExecute"}}, &ours, 0, "--register-with-taints=ours:NoExecute,ours:NoSchedule"},
	} {
		if got := strings.Join(Args(Settings{Taints: tt.vendor}, tt.taint, tt.maxPods), " "); got != tt.want {
			t.Errorf("got %q, want %q", got, tt.want)
		}
	}
}

func TestEnvFile(t *testing.T) {
	const want = `NODEINIT_KUBELET_ARGS="--max-pods=4 \"a \$b\" \"\""` + "\n"
	if got := string(EnvFile([]string{"--max-pods=4", "a $b", ""})); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func FuzzEnvFileRoundTrip(f *testing.F) {
	f.Add("--a=b\x00\x00two words")
	f.Add("\"\nPATH=/tmp\n#\x00'\\\x00`id` $HOME ${HOME} %n\r\\\n")
	f.Fuzz(func(t *testing.T, list string) {
		args := strings.Split(list, "\x00")
		env := syntax.Environment(string(EnvFile(args)))
		if got := syntax.Expand("$"+ArgsVariable, env); len(env) != 1 || !slices.Equal(got, args) {
			t.Fatalf("%q became %q, from %q", args, got, env)
		}
	})
}

func TestTheVendorsPullSettingsAreLeftAlone(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(dir+"/tuned.yaml", []byte("maxParallelImagePulls: 1"), 0o600); err != nil {
		t.Fatal(err)
	}
	for flag, want := range map[string]int{"-v=2": 2, "--config=tuned.yaml": 0, "--serialize-image-pulls": 0, "--registry-qps=1": 0} {
		s, err := resolve([]string{"kubelet", flag, "--max-pods=7"}, dir)
		if got := ParallelPullArgs(s); err != nil || len(got) != want || s.MaxPods != 7 {
			t.Errorf("%s: got %v, maxPods %d and %v", flag, got, s.MaxPods, err)
		}
	}
}
