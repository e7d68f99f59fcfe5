package image

import (
	"testing"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

func TestQualify(t *testing.T) {
	for _, tc := range []struct{ prefix, text, want string }{
		{"", "fn", "index.docker.io/library/fn:latest"},
		{"docker.io", "fn:v1", "index.docker.io/library/fn:v1"},
		{"ghcr.io/acme", "fn:^1", "ghcr.io/acme/fn:^1"},
		{"ghcr.io/acme/", "fn@" + digest, "ghcr.io/acme/fn@" + digest},
		{"localhost:5000", "fn", "localhost:5000/fn:latest"},
		{"ghcr.io/acme", "team/fn", "team/fn:latest"},
	} {
		names := Names{DefaultPrefix: tc.prefix}
		testkit.Check(t, names.Check())
		got := names.Qualify(parse(tc.text))
		if got.String() != tc.want || names.Qualify(parse(tc.want)) != got {
			t.Errorf("%q under %q is %q; want %q", tc.text, tc.prefix, got, tc.want)
		}
	}
}

func TestCheckNames(t *testing.T) {
	for _, prefix := range []string{"https://ghcr.io", "ghcr.io/Acme", "ghcr.io/a:v1", "*.io", "ghcr.io/*", "ghcr.io/a/..", "/", "ghcr.io//", "a b"} {
		wantError(t, Names{DefaultPrefix: prefix}.Check(), ErrMalformed, "--default-image-prefix")
		wantError(t, Names{Allowed: []string{"ghcr.io", prefix}}.Check(), ErrMalformed, "--allow-image")
	}
	wantError(t, Names{Allowed: []string{""}}.Check(), ErrMalformed, "--allow-image")
}

func TestAllow(t *testing.T) {
	testkit.Check(t, Names{}.Allow(parse("example.com/fn")))
	for _, tc := range []struct {
		prefix, text string
		want         bool
	}{
		{"ghcr.io/acme", "ghcr.io/acme/fn", true},
		{"ghcr.io/acme/", "GHCR.io/acme/a/fn", true},
		{"GHCR.IO/acme/fn", "ghcr.io/acme/fn:v1", true},
		{"ghcr.io", "ghcr.io/fn", true},
		{"docker.io", "team/fn", true},
		{"team", "Docker.IO/team/fn", true},
		{"index.docker.io/library", "docker.io/busybox", true},
		{"docker.io/busybox", "docker.io/busybox", true},
		{"ghcr.io/acme", "ghcr.io/acme-evil/x", false},
		{"ghcr.io/acme", "ghcr.io/acme/../x", false},
		{"ghcr.io", "ghcr.io.evil.com/x", false},
		{"ghcr.io", "ghcr.io:444/x", false},
		{"ghcr.io", "docker.io/ghcr.io/x", false},
		{"team", "ghcr.io/team/fn", false},
		{"", "team/fn", false},
	} {
		err := Names{Allowed: []string{tc.prefix}}.Allow(parse(tc.text))
		if (err == nil) != tc.want {
			t.Errorf("%q under %q: %v", tc.text, tc.prefix, err)
		} else if err != nil {
			wantError(t, err, ErrNotAllowed, "--allow-image", tc.text[len(tc.text)-2:])
		}
	}
}
