package image

import (
	"strings"
	"unicode"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

// The reasons of this package's errors.
const (
	ErrMalformed                  = problem.MalformedImage
	ErrPending                    = problem.ImagePending
	ErrNotAllowed  problem.Reason = fnfleetv1.ReasonImageNotAllowed
	ErrNotFound    problem.Reason = fnfleetv1.ReasonImageNotFound
	ErrDenied      problem.Reason = fnfleetv1.ReasonImageDenied
	ErrUnusable    problem.Reason = fnfleetv1.ReasonImageUnusable
	ErrUnreachable problem.Reason = fnfleetv1.ReasonRegistryUnavailable
)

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
