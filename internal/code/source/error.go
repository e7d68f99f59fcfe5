package source

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
)

// Error says why a source cannot be had, and what to do about it. It holds no credentials.
type Error struct {
	// Reason is SourceNotFound, SourceDenied, SourceInvalid or SourceUnavailable.
	Reason  string
	Message string
}

func (e *Error) Error() string { return e.Message }

func notFound(format string, args ...any) error {
	return &Error{fnfleetv1.ReasonSourceNotFound, fmt.Sprintf(format, args...)}
}

func denied(format string, args ...any) error {
	return &Error{fnfleetv1.ReasonSourceDenied, fmt.Sprintf(format, args...)}
}

func invalid(format string, args ...any) error {
	return &Error{fnfleetv1.ReasonSourceInvalid, fmt.Sprintf(format, args...)}
}

func unavailable(format string, args ...any) error {
	return &Error{fnfleetv1.ReasonSourceUnavailable, fmt.Sprintf(format, args...)}
}

// explain gives a reason to an error that has none. Whatever talks to a server gives its own, so what is left
// is the fault of files or of content.
func explain(ctx context.Context, err error) error {
	var explained *Error
	switch {
	case errors.Is(ctx.Err(), context.Canceled):
		return ctx.Err()
	case errors.As(err, &explained):
		return explained
	case ctx.Err() != nil:
		return unavailable("the source was not read in time; leave out what the function does not need")
	case errors.Is(err, fs.ErrNotExist):
		return notFound("%v; correct source.path", err)
	case errors.Is(err, fs.ErrPermission):
		return denied("%v; make it readable or leave it out", err)
	}
	return invalid("%v", err)
}

// unreachable is the error for a server that could not be talked to.
func unreachable(ctx context.Context, shown string, err error) error {
	if ctx.Err() != nil {
		return unavailable("%s did not answer in time; check the URL, and that the fleet can reach the server", shown)
	}
	// Such an error quotes the URL, whose query may be a credential.
	if quoting, ok := errors.AsType[*url.Error](err); ok {
		err = quoting.Err
	}
	return unavailable("cannot read %s: %.300v; check the URL, and that the fleet can reach the server", shown, err)
}

// show returns a URL without its user, password and query.
func show(u *url.URL) string {
	return (&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path}).String()
}
