package source

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/code/bundle"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

// selectIncluded takes each match under the last part of its name. If all that matches is one file, that is the source.
func selectIncluded(s *v1alpha1.Source, leave *filter) (taken selection, err error) {
	matches, err := match(s, leave)
	if err != nil {
		return taken, err
	}
	top, err := filepath.Abs(s.Path)
	if err != nil {
		return taken, err
	}
	owners := map[string]string{}
	for _, rel := range matches {
		file := filepath.Join(top, rel)
		name := filepath.Base(file)
		if other, ok := owners[name]; ok {
			return taken, problem.Errorf(fnfleetv1.ReasonSourceInvalid, "include matches %s and %s, which would both be named %s", other, rel, name).
				WithFix("include their folders, or exclude one")
		}
		owners[name] = rel

		// A link is followed only if a pattern names it outright, as Path would be.
		named := slices.ContainsFunc(s.Include, func(pattern string) bool { return path.Clean(pattern) == rel })
		if target, err := os.Readlink(file); err == nil && !named {
			taken.entries = append(taken.entries, bundle.Entry{Name: name, Mode: fs.ModeSymlink, Target: target})
			continue
		}
		info, err := os.Stat(file)
		if err != nil {
			return taken, err
		}
		if !info.IsDir() && len(matches) == 1 {
			return selectFile(file)
		}
		entries, err := bundle.List(file, func(inner string, dir bool) bool { return leave.skip(path.Join(rel, inner), dir) })
		if err != nil {
			return taken, err
		}
		for _, e := range entries {
			if info.IsDir() {
				e.Name = name + "/" + e.Name
			} else {
				e.Name = name
			}
			taken.entries = append(taken.entries, e)
		}
		if info.IsDir() {
			taken.entries = append(taken.entries, bundle.Entry{Name: name, Mode: fs.ModeDir})
		}
	}
	return taken, nil
}

var quoteGlob = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`)

// match returns the paths, relative to Path, that Include matches and nothing leaves out.
func match(s *v1alpha1.Source, leave *filter) ([]string, error) {
	var matches []string
	for _, pattern := range s.Include {
		files, err := filepath.Glob(filepath.Join(quoteGlob.Replace(s.Path), pattern))
		if err != nil {
			return nil, fmt.Errorf("include %q: %w", pattern, err)
		}
		for _, file := range files {
			rel, err := filepath.Rel(s.Path, file)
			if err != nil {
				return nil, err
			}
			info, err := os.Lstat(file)
			if err != nil {
				return nil, err
			}
			if rel = filepath.ToSlash(rel); !leave.skipWithParents(rel, info.IsDir()) {
				matches = append(matches, rel)
			}
		}
	}
	if len(matches) == 0 {
		return nil, problem.Errorf(fnfleetv1.ReasonSourceNotFound, "include %q matches nothing in %s that exclude and %s leave", s.Include, s.Path, ignoreFile).
			WithFix("correct the patterns, or make the files first")
	}
	slices.Sort(matches)
	return slices.Compact(matches), nil
}
