package source

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

// ignoreFile lists what to leave out of its folder, in the syntax of .gitignore.
const ignoreFile = ".fnfleetignore"

// filter says what is left out of a Path folder.
type filter struct {
	top     string
	exclude []string
	extra   func(rel string, dir bool) bool
	// onEnvFile is told of each file of variables that is left out with no rule for it. If it is nil, such files are taken.
	onEnvFile func(rel string)
	// rules holds those of each folder that has been looked into.
	rules map[string][]rule
	// err is the first failure to read an ignore file.
	err error
}

// rule is a line of an ignore file.
type rule struct {
	glob              string
	keeps, onlyFolder bool
}

// skip is for a path whose folders are not skipped.
func (f *filter) skip(rel string, dir bool) bool {
	excludes := func(pattern string) bool {
		matched, _ := path.Match(path.Clean(pattern), rel)
		return matched
	}
	name := path.Base(rel)
	return name == ".git" || name == ignoreFile || slices.ContainsFunc(f.exclude, excludes) ||
		f.extra != nil && f.extra(rel, dir) || f.ignores(rel, dir)
}

func (f *filter) skipWithParents(rel string, dir bool) bool {
	for ; rel != "." && path.Base(rel) != ".."; rel, dir = path.Dir(rel), true {
		if f.skip(rel, dir) {
			return true
		}
	}
	return false
}

// ignores obeys the last rule that matches in the nearest file that has one. With none, it leaves out files of variables,
// which hold their author's secrets and would be stored with the code.
func (f *filter) ignores(rel string, dir bool) bool {
	for folder := path.Dir(rel); path.Base(folder) != ".."; folder = path.Dir(folder) {
		for _, r := range slices.Backward(f.rulesOf(folder)) {
			if (dir || !r.onlyFolder) && doublestar.MatchUnvalidated(r.glob, strings.TrimPrefix(rel, folder+"/")) {
				return !r.keeps
			}
		}
		if folder == "." {
			break
		}
	}
	if name := path.Base(rel); dir || f.onEnvFile == nil || name != ".env" && !strings.HasPrefix(name, ".env.") {
		return false
	}
	f.onEnvFile(rel)
	return true
}

func (f *filter) rulesOf(folder string) []rule {
	rules, ok := f.rules[folder]
	if !ok {
		var err error
		if rules, err = readRules(filepath.Join(f.top, folder, ignoreFile)); f.err == nil {
			f.err = err
		}
		f.rules[folder] = rules
	}
	return rules
}

// quoteBraces keeps doublestar's alternatives, which Git does not have, out of a pattern.
var quoteBraces = strings.NewReplacer(`\\`, `\\`, `\{`, `\{`, `\}`, `\}`, `{`, `\{`, `}`, `\}`)

func readRules(file string) ([]rule, error) {
	data, err := os.ReadFile(file) //nolint:gosec // the definition names the folder
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var rules []rule
	for i, line := range strings.Split(text(data), "\n") {
		line = strings.TrimSuffix(line, "\r")
		glob := strings.TrimRight(line, " ")
		if strings.HasSuffix(glob, `\`) && glob != line {
			glob += " "
		}
		if glob == "" || glob[0] == '#' {
			continue
		}
		var r rule
		glob, r.keeps = strings.CutPrefix(glob, "!")
		glob, r.onlyFolder = strings.CutSuffix(glob, "/")
		// For Git this means what is inside the folder, and for doublestar the folder too.
		if strings.HasSuffix(glob, "/**") {
			glob += "/*"
		}
		if !strings.Contains(glob, "/") {
			glob = "**/" + glob
		}
		r.glob = quoteBraces.Replace(strings.TrimPrefix(glob, "/"))
		if !doublestar.ValidatePattern(r.glob) {
			return nil, problem.Errorf(fnfleetv1.ReasonSourceInvalid, `%s:%d: %q is not a pattern; close each [, and put \ before one that is part of a name`, file, i+1, line)
		}
		rules = append(rules, r)
	}
	return rules, nil
}

// text decodes a file that a person saved.
func text(data []byte) string {
	decoded, _ := krm.Text(data)
	return string(decoded)
}
