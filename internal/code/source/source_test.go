package source_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/code/bundle"
	"github.com/fnfleet/fnfleet/internal/code/source"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

const (
	notFound    = fnfleetv1.ReasonSourceNotFound
	denied      = fnfleetv1.ReasonSourceDenied
	invalid     = fnfleetv1.ReasonSourceInvalid
	unavailable = fnfleetv1.ReasonSourceUnavailable

	// hidden is a credential, which no message may hold.
	hidden = "Hunter2"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// files maps names to contents. "-> X" is a link to X, and "*" before a content marks an executable.
type files = map[string]string

func folder(t *testing.T, content files) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "code [v2]")
	write(t, dir, content)
	return dir
}

func write(t *testing.T, dir string, content files) {
	t.Helper()
	for name, text := range content {
		file := filepath.Join(dir, name)
		testkit.Check(t, os.MkdirAll(filepath.Dir(file), 0o755))
		if target, ok := strings.CutPrefix(text, "-> "); ok {
			testkit.Check(t, os.Symlink(target, file))
		} else {
			testkit.Check(t, os.WriteFile(file, []byte(text), 0o644))
		}
	}
}

func unpack(t *testing.T, packed []byte) files {
	t.Helper()
	dest := filepath.Join(t.TempDir(), "code")
	testkit.Check(t, bundle.Unpack(packed, dest))
	got := files{}
	for _, e := range testkit.Must(bundle.List(dest, nil)) {
		switch {
		case e.Mode&fs.ModeSymlink != 0:
			got[e.Name] = "-> " + e.Target
		case e.Mode.IsRegular():
			got[e.Name] = string(testkit.Must(bundle.ReadFile(packed, e.Name)))
			if e.Mode&0o100 != 0 {
				got[e.Name] = "*" + got[e.Name]
			}
		}
	}
	return got
}

func get(t *testing.T, s v1alpha1.Source, o source.Options) ([]byte, error) {
	t.Helper()
	rev, err := source.Look(t.Context(), &s, o)
	if err != nil {
		return nil, err
	}
	return source.Fetch(t.Context(), &s, rev, o)
}

func wantFiles(t *testing.T, s v1alpha1.Source, o source.Options, want files) {
	t.Helper()
	packed, err := get(t, s, o)
	testkit.Check(t, err)
	if diff := cmp.Diff(want, unpack(t, packed)); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

func wantError(t *testing.T, err error, reason string, words ...string) {
	t.Helper()
	failure, ok := errors.AsType[*problem.Error](err)
	if !ok || string(failure.Reason) != reason || strings.Contains(failure.Error(), hidden) {
		t.Fatalf("got %#v, want %s", err, reason)
	}
	t.Log(failure.Error())
	for _, word := range words {
		if !strings.Contains(failure.Error(), word) {
			t.Errorf("the message lacks %q", word)
		}
	}
}

func wantFailure(t *testing.T, s v1alpha1.Source, o source.Options, reason string, words ...string) {
	t.Helper()
	_, err := get(t, s, o)
	wantError(t, err, reason, words...)
}

func named(name string) source.Options {
	return source.Options{Lone: func(string) string { return name }}
}

func TestInline(t *testing.T) {
	several := v1alpha1.Source{Inline: files{"-": "main", "lib/a.js": "a", "build.sh": "#!/bin/sh"}}
	wantFiles(t, several, named("handler.js"), files{"handler.js": "main", "lib/a.js": "a", "build.sh": "*#!/bin/sh"})
	wantFailure(t, several, named(bundle.Lone), invalid, "give it a name")
	wantFailure(t, several, named("build.sh"), invalid, "two entries")
	wantFiles(t, v1alpha1.Source{Inline: files{"-": "main"}}, source.Options{}, files{bundle.Lone: "main"})
	wantFiles(t, v1alpha1.Source{Inline: files{"a.js": "main"}}, named("handler.js"), files{"a.js": "main"})
}

func TestRevisionsFollowTheSpec(t *testing.T) {
	archive := func(url, digit string) *v1alpha1.ArchiveSource {
		return &v1alpha1.ArchiveSource{URL: url, SHA256: strings.Repeat(digit, 64)}
	}
	seen := map[string]int{}
	for i, equals := range [][]v1alpha1.Source{
		{{Inline: files{"a": "1", "b": "2"}}, {Inline: files{"b": "2", "a": "1"}}},
		{{Inline: files{"a": "12", "b": ""}}},
		{{Upload: "1"}},
		{{Upload: "2"}},
		{{Archive: archive("https://example.com/f.zip?signed=1", "a")}, {Archive: archive("https://example.com/f.zip?signed=2", "A")}},
		{{Archive: archive("https://example.com/f.zip", "b")}},
		{{Archive: archive("https://example.com/f.zip", "b"), KeepArchive: true}},
		{{Archive: &v1alpha1.ArchiveSource{Data: "aGk="}}},
	} {
		for _, s := range equals {
			seen[testkit.Must(source.Look(t.Context(), &s, source.Options{})).ID] = i
		}
		if len(seen) != i+1 {
			t.Fatalf("%d revisions after %d contents", len(seen), i+1)
		}
	}
}

func TestValidate(t *testing.T) {
	type (
		S = v1alpha1.Source
		A = v1alpha1.ArchiveSource
		G = v1alpha1.GitSource
	)
	const repo = "https://example.com/f.git"
	for _, tc := range []struct {
		source         S
		field, message string
	}{
		{S{Git: &G{URL: "git@example.com:team/f.git", Ref: "release/1.0", BaseDir: "/a/", Secret: "git"}}, "", ""},
		{S{Git: &G{URL: "ssh://git@[::1]:2222/f.git", Ref: "refs/pull/1/head"}}, "", ""},
		{S{Git: &G{URL: "https://ada@example.com/f.git"}}, "", ""},
		{S{Path: ".", Include: []string{"../lib/*.js"}}, "", ""},
		{S{Archive: &A{Data: "aGk=\n"}}, "", ""},

		{S{}, "", "set one of"},
		{S{Path: ".", Git: &G{}}, "", "only one of git and path"},
		{S{Inline: files{"../a": ""}}, "inline", "outside"},
		{S{Inline: files{"": ""}}, "inline", "plain path"},
		{S{Inline: files{`lib\a`: ""}}, "inline", "backslash"},
		{S{Inline: files{"a": "", "a/b": ""}}, "inline", "not a folder"},
		{S{Upload: "x", Exclude: []string{"a"}}, "exclude", "set path"},
		{S{Path: ".", Include: []string{"a", "b*["}}, "include[1]", "not a pattern"},
		{S{Path: ".", Exclude: []string{"/a"}}, "exclude[0]", "absolute"},
		{S{Archive: &A{}}, "archive", "one of url and data"},
		{S{Archive: &A{URL: "https://example.com/f.zip"}}, "archive.sha256", "needs a checksum"},
		{S{Archive: &A{URL: "ftp://ada:" + hidden + "@example.com/f.zip"}}, "archive.url", "https://"},
		{S{Archive: &A{Data: "aGk=", SHA256: "abc"}}, "archive.sha256", "64 hex"},
		{S{Archive: &A{Data: "not base64"}}, "archive.data", "base64"},
		{S{Git: &G{URL: "file:///srv/f.git"}}, "git.url", "use path"},
		{S{Git: &G{URL: "../f.git"}}, "git.url", "use path"},
		{S{Git: &G{URL: "example.com:3000/f.git"}}, "git.url", "https://"},
		{S{Git: &G{URL: "https://ada:" + hidden + "@example.com/f.git"}}, "git.url", "Secret"},
		{S{Git: &G{URL: "https://ada:1/" + hidden + "@example.com/f.git"}}, "git.url", "Secret"},
		{S{Git: &G{URL: "https://ada:" + hidden + "%@example.com/f.git"}}, "git.url", "https://"},
		{S{Git: &G{URL: repo + "#main"}}, "git.url", "git.ref"},
		{S{Git: &G{URL: "git@example.com:--help"}}, "git.url", "path"},
		{S{Git: &G{URL: repo, Ref: "main~1"}}, "git.ref", "whole commit id"},
		{S{Git: &G{URL: repo, BaseDir: "a/../.."}}, "git.baseDir", "from the top"},
		{S{Git: &G{URL: repo, Secret: hidden}}, "git.secret", "name of a Secret"},
		{S{Git: &G{URL: repo, KnownHosts: "# keys\n" + hidden}}, "git.knownHosts", "line 2"},
		{S{Git: &G{URL: repo, Interval: &metav1.Duration{Duration: time.Millisecond}}}, "git.interval", "100ms"},
	} {
		field, message := source.Validate(&tc.source)
		if field != tc.field || !strings.Contains(message, tc.message) || (message == "") != (tc.message == "") ||
			strings.Contains(message, hidden) {
			t.Errorf("got %s: %s, want %s: %s", field, message, tc.field, tc.message)
		}
	}
}
