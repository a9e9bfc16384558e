package pull

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/api"
	"github.com/nodeinit/nodeinit/internal/decision/prepull"
)

const privateImage = "r.example/private"

// wantingLayers wants privateImage for reason, and has a pod on the node whose pull secret is for that image.
func wantingLayers(reason api.PullReason) Want {
	want := wanting(privateImage)
	want.Images[0].Reason, want.Images[0].Priority, want.Images[0].LayerSecrets = reason, prepull.ForPod, []string{"shop/pull"}
	return want
}

// secretAfter refuses to read the pull secret until delay has passed, as the Node authorizer does.
func secretAfter(delay time.Duration) func(context.Context, string) (*corev1.Secret, error) {
	start := time.Now()
	return func(context.Context, string) (*corev1.Secret, error) {
		if time.Since(start) < delay {
			return nil, errors.New("no relationship found between node 'node-1' and this object")
		}
		return &corev1.Secret{Type: corev1.SecretTypeDockerConfigJson, Data: map[string][]byte{
			corev1.DockerConfigJsonKey: []byte(`{"auths": {"r.example": {"username": "u", "password": "p"}}}`),
		}}, nil
	}
}

func TestLayersAreDownloadedOnceThePullSecretCanBeRead(t *testing.T) {
	for _, tc := range []struct {
		reason    api.PullReason
		anonymous string
		// whole is how many attempts at the whole image come before those at its layers.
		whole int
	}{
		{api.ForBoundPod, "pull access denied", 0},
		{api.ForBoundPod, privateImage + ":latest: not found", 0},
		{api.ForPendingPod, "pull access denied", 1},
		{api.ForDaemonSet, "pull access denied", 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			f := &fakeImages{anonymous: errors.New(tc.anonymous)}
			p, _ := f.run(t, Options{Secret: secretAfter(5 * time.Second)})
			p.Follow(wantingLayers(tc.reason))
			pass(time.Minute)
			if s := p.Statuses()[0]; s.State != api.Pulled || !s.LayersOnly || s.Error != "" || slices.Index(f.layersOnly, true) != tc.whole || slices.Contains(f.layersOnly[tc.whole:], false) {
				t.Errorf("%+v: got %+v, after attempts with layersOnly %v", tc, s, f.layersOnly)
			}
		})
	}
}

func TestWhenADownloadOfLayersIsGivenUp(t *testing.T) {
	const never = 24 * time.Hour
	for _, tc := range []struct {
		name        string
		reason      api.PullReason
		secretAfter time.Duration
		err         error
		attempts    int
		text        string
	}{
		{"a secret that stays unreadable", api.ForBoundPod, never, errors.New("pull access denied"), 10, "cannot use the pull secret shop/pull"},
		{"a full disk, whatever the secret", api.ForBoundPod, never, errNoRoom, 1, errNoRoom.Error()},
		{"a wrong password", api.ForBoundPod, 0, errors.New("pull access denied"), 1, "pull access denied"},
		{"a wrong password of a DaemonSet", api.ForDaemonSet, 0, errors.New("pull access denied"), 2, "pull access denied"},
		{"an outage, which is left to kubelet", api.ForBoundPod, 0, errors.New("503 Service Unavailable"), 1, "503"},
	} {
		synctest.Test(t, func(t *testing.T) {
			f := &fakeImages{fail: func(string, time.Duration) error { return tc.err }}
			p, _ := f.run(t, Options{Secret: secretAfter(tc.secretAfter)})
			want := wantingLayers(tc.reason)
			p.Follow(want)
			pass(time.Hour)
			// An unrelated change is no reason for another attempt.
			want.InUse = []string{"other"}
			p.Follow(want)
			pass(time.Hour)
			if s := p.Statuses()[0]; s.State != api.PullFailed || s.Attempts != tc.attempts || !strings.Contains(s.Error, tc.text) {
				t.Errorf("%s: got %+v, want %d attempts and %q", tc.name, s, tc.attempts, tc.text)
			}
		})
	}
}
