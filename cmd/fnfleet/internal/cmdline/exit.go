package cmdline

import (
	"errors"
	"strings"
	"unicode"

	"github.com/urfave/cli/v2"

	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

// Usagef returns an error that is the user's to fix.
func Usagef(format string, args ...any) error {
	return problem.Errorf(problem.InvalidArgument, format, args...)
}

// Usage marks an error, if there is one, as the user's to fix.
func Usage(err error) error { return problem.Wrap(problem.InvalidArgument, err) }

// ExitCode returns that of an error, which may be nil.
func ExitCode(err error) int {
	if _, ok := errors.AsType[cli.ExitCoder](err); ok && problem.ReasonOf(err) == problem.Unknown {
		return problem.ExitUsage // urfave/cli's own, such as help on an unknown command
	}
	return problem.ExitCode(err)
}

// OneLine also keeps text that a function chose from steering the terminal.
func OneLine(text string) string {
	return strings.Join(strings.FieldsFunc(text, unicode.IsControl), " ")
}
