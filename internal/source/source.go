// Package source turns the place where a function's code is kept into a bundle.
//
// [Look] is the cheap poll that names the current revision, and [Fetch] gets that revision. Neither keeps state
// or writes to disk. Each fails with an [*Error], unless its context was cancelled.
package source

import (
	"context"
	"errors"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/secrets"
)

// Options are what the function and its fleet add to a source.
type Options struct {
	// Secrets reads the Secret that a Git source names.
	Secrets secrets.Reader
	// Lone returns the name that a single file gets in the bundle, given its own, which may be "". With
	// [bundle.Lone] it is nameless. If Lone is nil, a file keeps its name.
	Lone func(name string) string
	// Skip leaves out paths inside a Path folder. It may be nil.
	Skip func(rel string, dir bool) bool
	// Unwrap takes an archive whose only top entry is a folder from inside that folder.
	Unwrap bool
}

// Revision is one state of a source.
type Revision struct {
	// ID changes exactly when the content may have.
	ID string
	// Commit is set for Git.
	Commit string
}

// Error says why a source cannot be had. It holds no credentials.
type Error struct {
	// Reason is SourceNotFound, SourceDenied, SourceInvalid or SourceUnavailable.
	Reason  string
	Message string
}

func (e *Error) Error() string { return e.Message }

// Look returns the current revision.
func Look(context.Context, *v1alpha1.Source, Options) (Revision, error) {
	return Revision{}, errors.ErrUnsupported
}

// Fetch returns the bundle of a revision. The caller fetches an Upload itself.
func Fetch(context.Context, *v1alpha1.Source, Revision, Options) ([]byte, error) {
	return nil, errors.ErrUnsupported
}

// Repack makes a bundle of a zip or tar archive or a single file. With keep, an archive is a single file too.
func Repack(string, []byte, bool, Options) ([]byte, error) { return nil, errors.ErrUnsupported }

// Validate returns the first problem that shows without fetching, and its field, such as "git.url".
func Validate(*v1alpha1.Source) (field, problem string) { return "", "" }
