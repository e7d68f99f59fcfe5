package source

import (
	"encoding/base64"
	"fmt"
	"maps"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/go-git/go-git/v5/plumbing"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/code/bundle"
)

const (
	minInterval = 100 * time.Millisecond
	maxInterval = 720 * time.Hour
)

var (
	checksum   = regexp.MustCompile(`^[0-9a-fA-F]{64}$`)
	secretName = regexp.MustCompile(`^[a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?$`)
)

// Validate describes the first mistake that shows without fetching, or returns an empty message. The field is a path
// inside the source, such as "git.url", or "" for the whole. No message quotes a URL, which may hold a credential.
func Validate(s *v1alpha1.Source) (field, message string) {
	switch kinds := kindsOf(s); {
	case len(kinds) == 0:
		return "", "set one of inline, path, upload, archive and git"
	case len(kinds) > 1:
		return "", "set only one of " + strings.Join(kinds, " and ")
	}
	if field, message := validatePatterns("include", s.Include, s); message != "" {
		return field, message
	}
	if field, message := validatePatterns("exclude", s.Exclude, s); message != "" {
		return field, message
	}
	switch {
	case s.Git != nil:
		return validateGit(s.Git)
	case s.Archive != nil:
		return validateArchive(s.Archive)
	}
	return validateInline(s.Inline)
}

func kindsOf(s *v1alpha1.Source) (kinds []string) {
	if s == nil {
		return nil
	}
	for kind, set := range map[string]bool{
		"inline": len(s.Inline) > 0, "path": s.Path != "", "upload": s.Upload != "", "archive": s.Archive != nil, "git": s.Git != nil,
	} {
		if set {
			kinds = append(kinds, kind)
		}
	}
	slices.Sort(kinds)
	return kinds
}

func validatePatterns(name string, patterns []string, s *v1alpha1.Source) (field, message string) {
	if len(patterns) > 0 && s.Path == "" {
		return name, "this chooses files in path; set path or remove it"
	}
	for i, pattern := range patterns {
		field := fmt.Sprintf("%s[%d]", name, i)
		if _, err := path.Match(pattern, ""); err != nil || pattern == "" {
			return field, fmt.Sprintf("%q is not a pattern; write one such as lib/*.js, and close each [", pattern)
		}
		if path.IsAbs(pattern) {
			return field, fmt.Sprintf("%q is absolute; write it relative to path", pattern)
		}
	}
	return "", ""
}

func validateInline(files map[string]string) (field, message string) {
	var entries []bundle.Entry
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if strings.Contains(name, `\`) {
			return "inline", fmt.Sprintf("%q has a backslash; separate folders with /", name)
		}
		entries = append(entries, bundle.Entry{Name: name})
	}
	if _, err := bundle.Arrange(entries); err != nil {
		return "inline", err.Error()
	}
	return "", ""
}

func validateArchive(a *v1alpha1.ArchiveSource) (field, message string) {
	switch {
	case (a.URL == "") == (a.Data == ""):
		return "archive", "set one of url and data"
	case a.SHA256 != "" && !checksum.MatchString(a.SHA256):
		return "archive.sha256", "write the 64 hex digits that sha256sum prints, and nothing else"
	case a.Data != "":
		if _, err := base64.StdEncoding.DecodeString(a.Data); err != nil {
			return "archive.data", fmt.Sprintf("%v; write what the base64 command prints for the archive", err)
		}
		return "", ""
	}
	if u, err := url.Parse(a.URL); err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" {
		return "archive.url", "write a URL that starts with https:// or http://; for a file beside the definition, use path"
	}
	if a.SHA256 == "" {
		return "archive.sha256", "a URL needs a checksum, so that the code cannot change unseen; write what sha256sum prints for the archive"
	}
	return "", ""
}

func validateGit(g *v1alpha1.GitSource) (field, message string) {
	if _, err := parseGitURL(g.URL); err != nil {
		return "git.url", err.Error()
	}
	if _, err := parseKnownHosts(g.KnownHosts); err != nil {
		return "git.knownHosts", err.Error()
	}
	switch {
	case g.Ref != "" && plumbing.NewTagReferenceName(g.Ref).Validate() != nil:
		return "git.ref", fmt.Sprintf("%q cannot be a ref; write a branch, a tag or a whole commit id", g.Ref)
	case slices.Contains(strings.Split(g.BaseDir, "/"), ".."):
		return "git.baseDir", fmt.Sprintf("%q has \"..\"; write a folder from the top of the repository, such as functions/hello", g.BaseDir)
	case strings.Contains(g.BaseDir, `\`):
		return "git.baseDir", fmt.Sprintf("%q has a backslash; separate folders with /", g.BaseDir)
	case g.Secret != "" && !secretName.MatchString(g.Secret):
		// The value is not quoted, as it may be the password itself.
		return "git.secret", "write the name of a Secret, in lower-case letters, digits, - and ."
	case g.Interval != nil && (g.Interval.Duration < minInterval || g.Interval.Duration > maxInterval):
		return "git.interval", "write a duration with its unit, such as 5m, from 100ms to 720h"
	}
	return "", ""
}
