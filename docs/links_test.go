// Package docs checks the manual.
package docs

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

var (
	codeBlock   = regexp.MustCompile("(?s)```.*?```")
	link        = regexp.MustCompile(`\]\(([^):]+)\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)`)
	notInAnchor = regexp.MustCompile(`[^\w -]`)
)

func prose(page string) string {
	return codeBlock.ReplaceAllString(string(testkit.Must(os.ReadFile(page))), "")
}

func hasAnchor(page, anchor string) bool {
	return slices.ContainsFunc(heading.FindAllStringSubmatch(prose(page), -1), func(h []string) bool {
		return strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-") == anchor
	})
}

func TestEveryLinkLeadsSomewhereAndTheREADMEHasEveryPage(t *testing.T) {
	pages := append(testkit.Must(filepath.Glob("*.md")), testkit.Must(filepath.Glob("reference/*.md"))...)
	for _, page := range pages {
		if !strings.Contains(prose("../README.md"), "(docs/"+page+")") {
			t.Errorf("the README does not list %s", page)
		}
	}
	for _, page := range append(pages, "../README.md", "../CONTRIBUTING.md") {
		for _, l := range link.FindAllStringSubmatch(prose(page), -1) {
			path, anchor, _ := strings.Cut(l[1], "#")
			target := page
			if path != "" {
				target = filepath.Join(filepath.Dir(page), path)
			}
			if _, err := os.Stat(target); err != nil || anchor != "" && !hasAnchor(target, anchor) {
				t.Errorf("%s: %s leads nowhere", page, l[1])
			}
		}
	}
}
