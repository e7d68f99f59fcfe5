package source

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

// ignoreFile lists what to leave out of its folder, in the syntax of .gitignore.
const ignoreFile = ".fnfleetignore"

// filter says what is left out of a Path folder.
type filter struct {
	top     string
	exclude []string
	extra   func(rel string, dir bool) bool
	// skipEnvFiles leaves out .env and .env.* where no rule matches them. onEnvFile, if set, is told of each.
	skipEnvFiles bool
	onEnvFile    func(rel string)
	// rules caches the ignore file of each folder.
	rules map[string][]rule
	// err is the first failure to read an ignore file.
	err error
}

// rule is a line of an ignore file, as a doublestar pattern. go-git's gitignore package is not used because it differs
// from Git in 4 of the 9 cases of TestIgnoreFileAgreesWithGit, where it would deploy 7 files that the author ignores.
type rule struct {
	glob              string
	keeps, onlyFolder bool
}

// skip reports whether to leave out a path. It assumes that the folders above the path are kept.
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

// ignores applies the ignore files as Git does: the nearest file with a matching rule decides, by its last such rule.
// If none matches, it leaves out .env files, whose secrets would otherwise be stored with the code.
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
	name := path.Base(rel)
	skip := f.skipEnvFiles && !dir && (name == ".env" || strings.HasPrefix(name, ".env."))
	if skip && f.onEnvFile != nil {
		f.onEnvFile(rel)
	}
	return skip
}

func (f *filter) rulesOf(folder string) []rule {
	rules, ok := f.rules[folder]
	if !ok {
		var err error
		rules, err = readRules(filepath.Join(f.top, folder, ignoreFile))
		f.rules[folder], f.err = rules, cmp.Or(f.err, err)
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
	for i, line := range strings.Split(decodeText(string(data)), "\n") {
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
		// In Git, DIR/** matches only what is inside DIR. In doublestar it would match DIR too.
		if strings.HasSuffix(glob, "/**") {
			glob += "/*"
		}
		if !strings.Contains(glob, "/") {
			glob = "**/" + glob
		}
		r.glob = quoteBraces.Replace(strings.TrimPrefix(glob, "/"))
		if !doublestar.ValidatePattern(r.glob) {
			return nil, problem.Errorf(errInvalid, "%s:%d: %q is not a pattern", file, i+1, line).
				WithFix(`close each [, and put \ before one that is part of a name`)
		}
		rules = append(rules, r)
	}
	return rules, nil
}

// decodeText returns text as UTF-8 without a byte-order mark. Windows tools add a mark, and some write UTF-16.
func decodeText(text string) string {
	decoded, _, _ := transform.String(unicode.BOMOverride(transform.Nop), text) // bad input is replaced, not refused
	return decoded
}
