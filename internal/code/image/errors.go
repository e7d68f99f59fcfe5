package image

import (
	"errors"
	"fmt"
	"strings"
	"unicode"
)

// Kinds of failure, for errors.Is.
var (
	ErrMalformed   = errors.New("not an image reference")
	ErrNotAllowed  = errors.New("image not allowed")
	ErrNotFound    = errors.New("image not found")
	ErrDenied      = errors.New("access to the image denied")
	ErrUnusable    = errors.New("image unusable")
	ErrUnreachable = errors.New("registry unreachable")
	ErrPending     = errors.New("image lookup pending")
)

// Errorf returns an error of a kind. Its text is the whole message, and leaves out the kind's.
func Errorf(kind error, format string, args ...any) error {
	return &kindError{kind: kind, error: fmt.Errorf(format, args...)}
}

type kindError struct {
	error
	kind error
}

func (e *kindError) Unwrap() []error { return []error{e.kind, e.error} }

// kindOf returns the kind that Errorf gave to err, or nil.
func kindOf(err error) error {
	if e, ok := errors.AsType[*kindError](err); ok {
		return e.kind
	}
	return nil
}

// tame makes a text from outside fit for a one-line message.
func tame(text string) string {
	const limit = 200
	var b strings.Builder
	for _, r := range text {
		if b.Len() >= limit {
			return b.String() + "..."
		}
		if !unicode.IsPrint(r) {
			r = ' '
		}
		b.WriteRune(r)
	}
	return b.String()
}
