package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/code/bundle"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

// selection is what a Path source takes: one file, which may be an archive, or else the entries of a folder.
type selection struct {
	// file is the name of the one file, or "" for a folder.
	file    string
	entries []bundle.Entry
}

func lookPath(ctx context.Context, s *v1alpha1.Source, o Options) (string, error) {
	taken, err := selectPath(s, o)
	if err != nil {
		return "", err
	}
	id, err := digestEntries(ctx, taken.entries)
	if err != nil || taken.file == "" {
		return id, err
	}
	return digest("file", id, o.loneName(taken.file), strconv.FormatBool(s.KeepArchive), strconv.FormatBool(o.Unwrap)), nil
}

func fetchPath(ctx context.Context, s *v1alpha1.Source, id string, o Options) ([]byte, error) {
	packed, err := packPath(s, o)
	if err != nil || id == "" {
		return packed, err
	}
	now, err := lookPath(ctx, s, o)
	if err == nil && now != id {
		err = problem.Errorf(errUnavailable, "%s changed while it was read", s.Path).WithFix("try again")
	}
	return packed, err
}

func packPath(s *v1alpha1.Source, o Options) ([]byte, error) {
	taken, err := selectPath(s, o)
	if err != nil {
		return nil, err
	}
	if taken.file == "" {
		return bundle.Write(taken.entries)
	}
	file := taken.entries[0]
	content, err := file.Open()
	if err != nil {
		return nil, err
	}
	defer func() { _ = content.Close() }()
	data, err := io.ReadAll(io.LimitReader(content, bundle.MaxSize+1))
	if err != nil {
		return nil, err
	}
	if !shouldUnpack(taken.file, data, s.KeepArchive) {
		single := memoryFile(o.loneName(taken.file), data)
		single.Mode |= file.Mode.Perm()
		return bundle.Write([]bundle.Entry{single})
	}
	return Repack(taken.file, data, false, o)
}

func selectPath(s *v1alpha1.Source, o Options) (taken selection, err error) {
	info, err := os.Stat(s.Path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return taken, problem.Errorf(errNotFound, "there is no file or folder %s", s.Path).WithFix("correct source.path")
	case err != nil:
		return taken, err
	case !info.IsDir() && len(s.Include)+len(s.Exclude) > 0:
		return taken, problem.Errorf(errInvalid, "%s is a file, and include and exclude choose from a folder", s.Path).
			WithFix("remove them")
	case !info.IsDir():
		return selectFile(s.Path)
	}

	omit := &filter{top: s.Path, exclude: s.Exclude, extra: o.Skip, rules: map[string][]rule{}}
	if len(s.Include) > 0 {
		taken, err = selectIncluded(s, omit)
	} else {
		omit.skipEnvFiles, omit.onEnvFile = true, o.OnEnvFile
		taken.entries, err = bundle.List(s.Path, omit.skip)
	}
	if err := cmp.Or(omit.err, err); err != nil {
		return taken, err
	}
	if !hasFile(taken.entries) {
		return taken, problem.Errorf(errNotFound, "%s has no files to take", s.Path).
			WithFix("check source.path, and what include, exclude and %s leave", ignoreFile)
	}
	return taken, nil
}

func selectFile(file string) (selection, error) {
	entries, err := bundle.List(file, nil)
	if err == nil && len(entries) > 0 && entries[0].Size > bundle.MaxSize {
		err = oversized(file)
	}
	return selection{file: filepath.Base(file), entries: entries}, err
}

// selectIncluded puts each match of Include at the top of the bundle, under its base name. If the only match is a
// file, the source is that single file.
func selectIncluded(s *v1alpha1.Source, omit *filter) (taken selection, err error) {
	matches, err := matchIncludes(s, omit)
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
			return taken, problem.Errorf(errInvalid, "include matches %s and %s, which would both be named %s", other, rel, name).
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
		entries, err := bundle.List(file, func(inner string, dir bool) bool { return omit.skip(path.Join(rel, inner), dir) })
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

// matchIncludes returns the paths, relative to Path, that Include matches and the filter does not skip.
func matchIncludes(s *v1alpha1.Source, omit *filter) ([]string, error) {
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
			if rel = filepath.ToSlash(rel); !omit.skipWithParents(rel, info.IsDir()) {
				matches = append(matches, rel)
			}
		}
	}
	if len(matches) == 0 {
		return nil, problem.Errorf(errNotFound, "include %q matches nothing in %s that exclude and %s leave", s.Include, s.Path, ignoreFile).
			WithFix("correct the patterns, or make the files first")
	}
	slices.Sort(matches)
	return slices.Compact(matches), nil
}
