package image

import (
	"errors"
	"strings"
	"testing"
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
