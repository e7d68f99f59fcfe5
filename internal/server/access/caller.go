// Package access says who calls a fleet, and what they may do.
package access

import (
	"context"
	"slices"
	"strings"
)

// Caller is the sender of a request.
type Caller struct {
	// Name owns the jobs that the caller submits.
	Name string
	// Admin also lets it define functions, and see pods and other callers' jobs.
	Admin bool
	// Functions, unless it is nil, limits it to the functions and images that match. A '*' stands for any text.
	Functions []string
}

// Anyone is the caller of a listener that does not tell callers apart.
var Anyone = Caller{Admin: true}

type callerKey struct{}

// With returns the context of a caller's request.
func With(ctx context.Context, c Caller) context.Context {
	return context.WithValue(ctx, callerKey{}, c)
}

// From returns the caller of a request, or [Anyone].
func From(ctx context.Context) Caller {
	if c, ok := ctx.Value(callerKey{}).(Caller); ok {
		return c
	}
	return Anyone
}

// MayUse reports whether a function, or an image with no definition, is among the caller's.
func (c Caller) MayUse(function string) bool {
	return c.Functions == nil || slices.ContainsFunc(c.Functions, func(pattern string) bool { return matches(pattern, function) })
}

// MaySee reports whether the caller may know of a job.
func (c Caller) MaySee(owner, function string) bool {
	return (c.Admin || owner == c.Name) && c.MayUse(function)
}

// matches is not [path.Match], whose '*' stops at each '/' of an image.
func matches(pattern, name string) bool {
	parts := strings.Split(pattern, "*")
	rest, ok := strings.CutPrefix(name, parts[0])
	if len(parts) == 1 {
		return ok && rest == ""
	}
	for _, part := range parts[1 : len(parts)-1] {
		_, after, found := strings.Cut(rest, part)
		rest, ok = after, ok && found
	}
	return ok && strings.HasSuffix(rest, parts[len(parts)-1])
}
