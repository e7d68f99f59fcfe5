package image

import (
	"errors"
	"strings"
	"testing"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

var digest = "sha256:" + strings.Repeat("ab", 32)

func TestParse(t *testing.T) {
	for name, tc := range map[string]struct {
		text string
		want Reference
	}{
		"a bare name":           {"set-team", Reference{Repository: "set-team"}},
		"one letter":            {"a", Reference{Repository: "a"}},
		"a tag":                 {"set-team:v1.2", Reference{Repository: "set-team", Tag: "v1.2"}},
		"no registry":           {"team/fn:latest", Reference{Repository: "team/fn", Tag: "latest"}},
		"a registry":            {"example.com/a/b/fn:V1_x", Reference{Repository: "example.com/a/b/fn", Tag: "V1_x"}},
		"a port is not a tag":   {"localhost:5000/fn", Reference{Repository: "localhost:5000/fn"}},
		"a port and a tag":      {"localhost:5000/fn:1", Reference{Repository: "localhost:5000/fn", Tag: "1"}},
		"a digest":              {"example.com/fn@" + digest, Reference{Repository: "example.com/fn", Digest: digest}},
		"a tag and a digest":    {"example.com/fn:v1@" + digest, Reference{Repository: "example.com/fn", Tag: "v1", Digest: digest}},
		"a short version":       {"fn:v0.4", Reference{Repository: "fn", Tag: "v0.4"}},
		"a tilde":               {"fn:~1.2", Reference{Repository: "fn", Range: "~1.2"}},
		"a port and a range":    {"localhost:5000/fn:^1", Reference{Repository: "localhost:5000/fn", Range: "^1"}},
		"two bounds":            {"fn:>=1.2 <2", Reference{Repository: "fn", Range: ">=1.2 <2"}},
		"any version":           {"fn:*", Reference{Repository: "fn", Range: "*"}},
		"a tag or a range":      {"fn:1.x", Reference{Repository: "fn", Tag: "1.x", Range: "1.x"}},
		"only a tag, if pinned": {"fn:1.x@" + digest, Reference{Repository: "fn", Tag: "1.x", Digest: digest}},
		"Docker Hub, in short":  {"docker.io/busybox", Reference{Repository: "index.docker.io/library/busybox"}},
		"Docker Hub, spelt out": {"index.docker.io/library/busybox", Reference{Repository: "index.docker.io/library/busybox"}},
	} {
		t.Run(name, func(t *testing.T) {
			if got, err := Parse(tc.text); err != nil || got != tc.want {
				t.Errorf("got %+v, %v; want %+v", got, err, tc.want)
			}
			if again, err := Parse(tc.want.String()); err != nil || again != tc.want {
				t.Errorf("%q parses to %+v, %v", tc.want, again, err)
			}
		})
	}
}

func TestParseMalformed(t *testing.T) {
	for name, text := range map[string]string{
		"nothing":          "",
		"upper case":       "SetTeam",
		"a space":          "set team",
		"a line end":       "set-team\n",
		"a URL":            "https://example.com/fn",
		"an absolute path": "/usr/bin/fn",
		"a relative path":  "./fn",
		"a path upwards":   "../bin/fn",
		"an empty part":    "example.com//fn",
		"a last slash":     "example.com/fn/",
		"an empty tag":     "fn:",
		"only a tag":       ":v1",
		"two tags":         "fn:v1:v2",
		"a long tag":       "fn:" + strings.Repeat("v", 129),
		"an empty digest":  "fn@",
		"a short digest":   "fn@sha256:abcd",
		"a pinned range":   "fn:^1@" + digest,
		"half a range":     "fn:>=",
		"a broken line":    "fn:>1\n<2",
		"a last space":     "fn:1 ",
		"build metadata":   "fn:1.2.3+a",
		"only a digest":    "@" + digest,
		"two digests":      "fn@" + digest + "@" + digest,
	} {
		t.Run(name, func(t *testing.T) {
			if got, err := Parse(text); !errors.Is(err, ErrMalformed) {
				t.Errorf("got %+v, %v; want ErrMalformed", got, err)
			}
		})
	}
}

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
