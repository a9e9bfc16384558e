package credentials

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

const secret = "s3cr3t"

// node writes files under a new directory, and returns a keyring that looks nowhere else.
func node(t *testing.T, providerConfig string, files map[string]string) *Keyring {
	t.Helper()
	top := t.TempDir()
	// The plugin is this test binary. Built with -race, it would sleep for a second at each exit.
	env := []string{asPlugin + "=1", "GORACE=atexit_sleep_ms=0", "A=kubelet", "B=kubelet", "NOTIFY_SOCKET=x"}
	k := New(Sources{
		ProviderConfig: providerConfig, ProviderBinDir: "bin", RootDir: "../root",
		Home: top + "/home", WorkDir: top + "/work", Env: env,
	})
	k.top = top
	self, err := os.Executable()
	must(t, err)
	must(t, os.MkdirAll(top+"/work/bin", 0o700))
	for _, name := range []string{"a", "b", "c"} {
		must(t, os.Symlink(self, top+"/work/bin/"+name))
	}
	for path, text := range files {
		write(t, k, path, text)
	}
	return k
}

func write(t *testing.T, k *Keyring, path, text string) {
	t.Helper()
	path = filepath.Join(k.top, path)
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, []byte(text), 0o600))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// logins writes a JSON object from items of the form pattern=user.
func logins(items ...string) string {
	var fields []string
	for _, item := range items {
		key, user, _ := strings.Cut(item, "=")
		fields = append(fields, fmt.Sprintf(`%q:{"username":%q,"password":%q}`, key, user, secret))
	}
	return "{" + strings.Join(fields, ",") + "}"
}

func auths(object string) string { return `{"auths":` + object + `}` }

func check(t *testing.T, got []Auth, err error, wantUsers, wantErr string) {
	t.Helper()
	var users []string
	for _, a := range got {
		users = append(users, a.Username)
		if a != (Auth{Username: a.Username, Password: secret}) {
			t.Errorf("%s has the password %q, or a token", a.Username, a.Password)
		}
	}
	if got := strings.Join(users, " "); got != wantUsers {
		t.Errorf("got users %q, want %q", got, wantUsers)
	}
	if text := fmt.Sprint(err); (err == nil) != (wantErr == "") || !strings.Contains(text, wantErr) || strings.Contains(text, secret) {
		t.Errorf("got error %v, want %q and no secret", err, wantErr)
	}
}

func lookup(t *testing.T, k *Keyring, wantUsers, wantErr string) {
	t.Helper()
	got, err := k.Lookup(t.Context(), "r.test/team/app:1")
	check(t, got, err, wantUsers, wantErr)
}

func pullSecret(kind corev1.SecretType, key, text string) *corev1.Secret {
	return &corev1.Secret{Type: kind, Data: map[string][]byte{key: []byte(text)}}
}

func TestMatching(t *testing.T) {
	for _, tt := range []struct{ image, keys, want string }{
		{"a.r.test/x", "*.test=no *.*.test=u r.test=no a.r.test.cn=no", "u"},
		{"1.dkr.ecr.eu-1.amazonaws.com/x", "*.dkr.ecr.*.amazonaws.com=u *.dkr.ecr.us-*.amazonaws.com=no", "u"},
		{"r.test:5000/x", "r.test=no r.test:5000=u r.test:*=no r.test:500=no", "u"},
		{"[::1]:5000/x", "[::1]:5000=u [::2]:5000=no", "u"},
		{"r.test/team/app", "*.test=4 r.test=3 r.test/te=2 r.test/team/app=1 r.test/*=no r.test/other=no", "1 2 3 4"},
		{"r.test/x:1@sha256:" + strings.Repeat("a", 64), "r.test/x=u r.test/x:1=no", "u"},
		{"r.test/x", "http://r.test/v1/=2 https://r.test/v2/x=1 https://r.test/v2=no %=no", "1 2"},
		{"docker.io/library/x", "https://index.docker.io/v1/=u registry-1.docker.io=no index.docker.io/library=no", "u"},
		{"docker.io/library/x", "https://index.docker.io/v1/=no docker.io=u", "u"},
		{"r.test/x", "index.docker.io=no", ""},
		{"localhost/x", "index.docker.io=no", ""},
	} {
		t.Run(tt.keys, func(t *testing.T) {
			got, err := FromSecret(pullSecret(corev1.SecretTypeDockerConfigJson, ".dockerconfigjson", auths(logins(strings.Fields(tt.keys)...))), tt.image)
			check(t, got, err, tt.want, "")
		})
	}
}

func TestFromSecret(t *testing.T) {
	config := func(entry string) *corev1.Secret {
		return pullSecret(corev1.SecretTypeDockerConfigJson, ".dockerconfigjson", "\ufeff"+auths("{\r\n\"r.test\":"+entry+"}"))
	}
	padded := base64.StdEncoding.EncodeToString([]byte("u:" + secret))
	for name, tt := range map[string]struct {
		secret    *corev1.Secret
		want, err string
	}{
		"auth wins":  {config(`{"username":"no","identitytoken":"x","auth":"` + padded + `"}`), "u", ""},
		"no padding": {config(`{"auth":"` + strings.TrimRight(padded, "=") + `"}`), "u", ""},
		"bad auth":   {config(`{"auth":"` + secret + `"}`), "", `the auth of "r.test" must be`},
		"bad JSON":   {config(secret), "", "line 2 is not valid JSON"},
		"bad type":   {config(`{"password":["` + secret + `"]}`), "", "password: the value has the wrong type"},
		"opaque":     {pullSecret(corev1.SecretTypeOpaque, ".dockercfg", logins("r.test=no")), "", `its type is "Opaque"`},
		"wrong key":  {pullSecret(corev1.SecretTypeDockerConfigJson, "config.json", "{}"), "", "nothing under .dockerconfigjson"},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := FromSecret(tt.secret, "r.test/x")
			check(t, got, err, tt.want, tt.err)
		})
	}
	got, err := FromSecret(config("{}"), "u:"+secret+"@r.test/X")
	check(t, got, err, "", "invalid reference")
}

func TestDockerConfigOrder(t *testing.T) {
	k := node(t, "", nil)
	lookup(t, k, "", "")
	// Each file hides those before it.

	for _, path := range []string{".docker/config.json", "home/.docker/config.json", "work/config.json", "root/config.json"} {
		write(t, k, path, auths(logins("r.test="+path)))
		lookup(t, k, path, "")
	}
	write(t, k, "root/config.json", "")
	lookup(t, k, "work/config.json", "root/config.json: line 1 is not valid JSON")
	write(t, k, "root/config.json", "{}"+strings.Repeat(" ", maxSize))
	lookup(t, k, "work/config.json", "at most 1 MiB")
	write(t, k, "root/config.json", "{}")
	lookup(t, k, "", "")
}

func TestAuthIsNeverPrinted(t *testing.T) {
	a := Auth{secret, secret, secret, secret}
	for _, value := range []any{a, &a, []Auth{a}, map[string]Auth{"k": a}, struct{ A Auth }{a}} {
		var out bytes.Buffer
		fmt.Fprintf(&out, "%v %+[1]v %#[1]v %[1]s %[1]q %[1]d", value)
		slog.New(slog.NewTextHandler(&out, nil)).Info("", "auth", value)
		slog.New(slog.NewJSONHandler(&out, nil)).Info("", "auth", value)
		if strings.Contains(out.String(), secret) || strings.Count(out.String(), redacted) != 8 {
			t.Errorf("%T printed as %s", value, &out)
		}
	}
}
