package testkit

import (
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// Generated fails unless a page has the content that the code gives it. Under "make generate", it writes the page.
func Generated(tb testing.TB, path, content string) {
	tb.Helper()
	content = "<!-- Written by \"make generate\". Edit the code that it describes. -->\n\n" + content
	if os.Getenv("GENERATE") != "" {
		Check(tb, os.WriteFile(path, []byte(content), 0o644))
	}
	written, _ := os.ReadFile(path) // one that is missing is stale too
	if diff := cmp.Diff(string(written), content); diff != "" {
		tb.Errorf("%s is stale; run make generate (-file +code):\n%s", path, diff)
	}
}

// Markdown returns plain text as it must be written to stay that, in a table's cell too.
var Markdown = strings.NewReplacer("|", `\|`, "*", `\*`, "_", `\_`, "<", `\<`, "$", `\$`, "\n", " ").Replace
