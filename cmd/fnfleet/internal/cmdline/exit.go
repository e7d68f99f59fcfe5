package cmdline

import (
	"errors"
	"fmt"
	"strings"
	"unicode"

	"github.com/urfave/cli/v2"
)

// The exit codes, beside 0.
const (
	ExitFunction = 1
	ExitUsage    = 2
	ExitFleet    = 3
)

type exitError struct {
	error
	code int
}

// WithCode gives an error its exit code. One that has none is a fault of the fleet.
func WithCode(code int, err error) error { return exitError{err, code} }

// Usagef returns an error that is the user's to mend.
func Usagef(format string, args ...any) error {
	return exitError{fmt.Errorf(format, args...), ExitUsage}
}

// Usage marks an error, if there is one, as the user's to mend.
func Usage(err error) error {
	if err == nil {
		return nil
	}
	return exitError{err, ExitUsage}
}

// ExitCode returns that of an error, which may be nil.
func ExitCode(err error) int {
	if err == nil {
		return 0
	}
	if e, ok := errors.AsType[exitError](err); ok {
		return e.code
	}
	if _, ok := errors.AsType[cli.ExitCoder](err); ok {
		return ExitUsage // urfave/cli's own, such as help on an unknown command
	}
	return ExitFleet
}

// OneLine also keeps text that a function chose from steering the terminal.
func OneLine(text string) string {
	return strings.Join(strings.FieldsFunc(text, unicode.IsControl), " ")
}
