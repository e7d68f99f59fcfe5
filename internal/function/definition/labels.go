package definition

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

const (
	maxLabels = 16
	// maxText bounds a key, and a label's value, in bytes.
	maxText = 200
)

var labelName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_./-]{0,62}$`)

// CheckKey checks a job's key, whether a caller or a schedule gives it.
func CheckKey(key string) error {
	if !isOneLine(key) {
		return problem.Errorf(problem.InvalidArgument, "the key %.80q is too long, or is not one line of text", key).
			WithFix("use at most %d bytes of UTF-8 with no control character, such as customer-42", maxText)
	}
	return nil
}

// CheckLabels checks a job's labels.
func CheckLabels(labels map[string]string) error {
	if len(labels) == 0 {
		return nil
	}
	if len(labels) > maxLabels {
		return problem.Errorf(problem.InvalidArgument, "there are %d labels", len(labels)).WithFix("use at most %d", maxLabels)
	}
	for _, name := range slices.Sorted(maps.Keys(labels)) {
		if !labelName.MatchString(name) {
			return problem.Errorf(problem.InvalidArgument, "a label has the name %.80q", name).
				WithFix("use up to 63 ASCII letters, digits, '_', '.', '/' and '-', as in region=eu")
		}
		if !isOneLine(labels[name]) {
			return problem.Errorf(problem.InvalidArgument, "the value of the label %s is too long, or is not one line of text", name).
				WithFix("use at most %d bytes of UTF-8 with no control character, as in region=eu", maxText)
		}
	}
	return nil
}

// CheckOwnLabels is [CheckLabels] for those that a job is to be given, which must not pass for the fleet's.
func CheckOwnLabels(labels map[string]string) error {
	for name := range labels {
		if strings.HasPrefix(name, "fnfleet.dev/") {
			return problem.Errorf(problem.InvalidArgument, "the label %.80q is the fleet's to set", name).WithFix("use a name that does not begin with fnfleet.dev/")
		}
	}
	return CheckLabels(labels)
}

func isOneLine(text string) bool {
	return len(text) <= maxText && utf8.ValidString(text) && !strings.ContainsFunc(text, unicode.IsControl)
}
