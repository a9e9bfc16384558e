package credentials

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"
)

const asPlugin = "NODEINIT_TEST_PLUGIN"

func TestMain(m *testing.M) {
	if os.Getenv(asPlugin) != "" {
		os.Exit(plugin(os.Args[1]))
	}
	os.Exit(m.Run())
}

// plugin prints its argument with the request and the environment filled in, unless that names a way to misbehave.
func plugin(arg string) int {
	switch arg {
	case "fail":
		fmt.Println(secret)
		fmt.Fprintln(os.Stderr, secret)
		return 3
	case "flood":
		for {
			fmt.Print(strings.Repeat(secret, 1000))
		}
	case "fork":
		child := exec.Command(os.Args[0], "hang")
		child.Stdout = os.Stdout
		if child.Start() != nil {
			return 1
		}
		return 0
	case "hang":
		fifo, err := os.OpenFile("fifo", os.O_WRONLY, 0)
		if err != nil {
			return 1
		}
		time.Sleep(30 * time.Second)
		fmt.Fprint(fifo, "survived")
		return 0
	}
	var request map[string]string
	if json.NewDecoder(os.Stdin).Decode(&request) != nil || request["kind"] != "CredentialProviderRequest" {
		return 1
	}
	request["pid"] = fmt.Sprint(os.Getpid())
	fmt.Print(os.Expand(arg, func(name string) string { return request[name] + os.Getenv(name) }))
	return 0
}

func response(items ...string) string {
	return `{"kind":"CredentialProviderResponse","apiVersion":"$apiVersion","cacheKeyType":"Registry","auth":` + logins(items...) + `}`
}

func item(name, arg string) string {
	return fmt.Sprintf("- name: %s\n  apiVersion: %s/v1\n  matchImages: ['*.test']\n  defaultCacheDuration: 1h\n  args: [%q]\n", name, protocolGroup, arg)
}

func config(items ...string) string {
	return "kind: CredentialProviderConfig\napiVersion: " + configGroup + "/v1\nproviders:\n" + strings.Join(items, "")
}

func TestProviders(t *testing.T) {
	good := config(item("a", response("r.test=u")))
	edit := func(from, to string) string { return strings.ReplaceAll(good, from, to) }
	for name, tt := range map[string]struct{ config, want, err string }{
		"v1":               {good, "u", ""},
		"v1beta1":          {edit("/v1", "/v1beta1"), "u", ""},
		"v1alpha1":         {edit("/v1", "/v1alpha1"), "", "v1 or v1beta1"},
		"Windows":          {"\ufeff---\r\n# none\r\n---\r\n" + edit("\n", "\r\n"), "u", ""},
		"request":          {config(item("a", response("r.test=$image"))), "r.test/team/app", ""},
		"environment":      {config(item("a", response("r.test=$A,$B,$NOTIFY_SOCKET")), "  env: [{name: B, value: own}]"), "kubelet,own,", ""},
		"pooled":           {config(item("b", response("r.test=2", "*.test=4", "x.test=no")), item("a", response("r.test=3", "r.test/team=1"))), "1 2 3 4", ""},
		"no match":         {edit("*.test", "*.other"), "", ""},
		"needs an account": {good + "  tokenAttributes: {requireServiceAccount: true}", "", ""},
		"takes an account": {good + "  tokenAttributes: {requireServiceAccount: false}", "u", ""},
		"one fails":        {good + item("b", "fail"), "u", "bin/b ended with exit status 3"},
		"no binary":        {edit("name: a", "name: z"), "", "bin/z: no such file"},
		"flood":            {config(item("a", "flood")), "", "longer than 1 MiB"},
		"not JSON":         {config(item("a", secret)), "", "its answer is not valid: line 1"},
		"other version":    {edit("$apiVersion", protocolGroup+"/v1beta1"), "", "must be a CredentialProviderResponse"},
		"other kind":       {edit("CredentialProviderResponse", secret), "", "must be a CredentialProviderResponse"},
		"bad key type":     {edit("Registry", secret), "", "cacheKeyType: must be"},
		"bad duration":     {edit(`Registry\"`, `Registry\",\"cacheDuration\":\"`+secret+`\"`), "", "a duration is not valid"},
		"bad YAML":         {good + "\t" + secret, "", "line 9 is not valid YAML"},
		"bad anchor":       {good + "  env: *" + secret, "", "not valid YAML"},
		"empty":            {"", "", "must be a CredentialProviderConfig"},
		"no providers":     {config(), "", "providers: at least one"},
		"path as name":     {edit("name: a", "name: ../bin/a"), "", "providers[0].name"},
		"unknown protocol": {edit(protocolGroup+"/v1", "v2"), "", "providers[0].apiVersion"},
		"no patterns":      {edit("'*.test'", ""), "", "providers[0].matchImages:"},
		"bad pattern":      {edit("*.test", "r.test:*"), "", "providers[0].matchImages[0]"},
		"negative default": {edit("1h", "-1h"), "", "providers[0].defaultCacheDuration"},
	} {
		t.Run(name, func(t *testing.T) {
			// The docker config goes first even with the widest pattern, and outlives every failure.
			k := node(t, "p", map[string]string{"work/p": tt.config, "root/config.json": auths(logins("*.*=docker"))})
			lookup(t, k, strings.TrimSpace("docker "+tt.want), tt.err)
		})
	}
}

func TestProviderDirectory(t *testing.T) {
	k := node(t, "p", nil)
	lookup(t, k, "", "work/p: no such file")
	write(t, k, "work/p/notes.txt", "x")
	write(t, k, "work/p/sub.yaml/0.yaml", "x")
	lookup(t, k, "", "the directory has no")
	write(t, k, "work/p/2.yml", config(item("a", response("r.test=2"))))
	lookup(t, k, "2", "")
	asJSON, err := toJSON([]byte(config(item("b", response("r.test=1")))))
	must(t, err)
	write(t, k, "work/p/1.json", string(asJSON))
	write(t, k, "work/p/2.yml", config(item("a", response("r.test=changed"))))
	lookup(t, k, "1 changed", "")
	write(t, k, "work/p/3.yaml", config(item("a", "fail")))
	lookup(t, k, "", `3.yaml: providers[0].name: "a" is used twice`)
}

func TestCacheDurations(t *testing.T) {
	for _, tt := range []struct {
		byDefault, field string
		cached           bool
	}{{"1h", "", true}, {"0s", "", false}, {"1h", `"cacheDuration":"0s",`, false}, {"0s", `"cacheDuration":"1h",`, true}} {
		text := config(item("a", "{"+tt.field+response("r.test=$pid")[1:]))
		k := node(t, "p", map[string]string{"work/p": strings.Replace(text, "1h", tt.byDefault, 1)})
		first, err := k.Lookup(t.Context(), "r.test/one")
		must(t, err)
		second, err := k.Lookup(t.Context(), "r.test/two")
		must(t, err)
		if cached := first[0] == second[0]; cached != tt.cached {
			t.Errorf("%+v: got cached %t", tt, cached)
		}
	}
}

func TestStoppingEndsTheProcessGroup(t *testing.T) {
	k := node(t, "p", map[string]string{"work/p": config(item("a", "fork"))})
	path := k.top + "/work/fifo"
	must(t, syscall.Mkfifo(path, 0o600))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	result := make(chan error, 1)
	go func() {
		_, err := k.Lookup(ctx, "r.test/x")
		result <- err
	}()
	fifo, err := os.Open(path) // returns once the plugin's child runs
	must(t, err)
	defer fifo.Close()
	cancel()
	if err := <-result; !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want it cancelled", err)
	}
	if said, err := io.ReadAll(fifo); err != nil || len(said) > 0 {
		t.Errorf("the plugin's child said %q (%v), want it killed", said, err)
	}
}
