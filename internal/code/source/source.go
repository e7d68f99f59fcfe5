// Package source fetches a function's code from where its author keeps it (inline text, a path, an archive or Git) and
// turns it into a bundle. [Look] is the cheap poll that names the current revision, and [Fetch] gets that revision.
// The package keeps no state and writes nothing to disk: building and storing a bundle are up to its callers.
//
// Look and Fetch fail with a [problem.Error], unless their context was cancelled.
package source

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/code/bundle"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/platform/secrets"
)

// These timeouts end the wait for a silent server, however long the caller's context lasts.
const (
	lookTimeout  = time.Minute
	fetchTimeout = 10 * time.Minute
)

// Options are what the function and its fleet add to a source.
type Options struct {
	// Secrets reads the Secret that a Git source names.
	Secrets secrets.Reader
	// Lone names the file of a source that is a single file. It gets the file's own name, which may be "", and may
	// return [bundle.Lone] for no name. If Lone is nil, the file keeps its name.
	Lone func(name string) string
	// Skip leaves out paths inside a Path folder. It may be nil.
	Skip func(rel string, dir bool) bool
	// OnEnvFile is told of each file such as .env that a Path folder leaves out by default. It may be nil.
	OnEnvFile func(rel string)
	// Unwrap takes an archive whose only top entry is a folder from inside that folder.
	Unwrap bool
}

// loneName is the name of a single file in its bundle.
func (o Options) loneName(name string) string {
	if o.Lone != nil {
		name = o.Lone(name)
	}
	return cmp.Or(name, bundle.Lone)
}

// Revision is one state of a source.
type Revision struct {
	// ID is 64 hex digits, and changes exactly when the content may have.
	ID string
	// Commit is set for Git.
	Commit string
}

// Look returns the current revision. It calls a server only for a Git branch or tag.
func Look(ctx context.Context, s *v1alpha1.Source, o Options) (rev Revision, err error) {
	if err := check(s); err != nil {
		return Revision{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	switch {
	case s.Git != nil:
		rev, err = lookGit(ctx, s.Git, o)
	case s.Path != "":
		rev.ID, err = lookPath(ctx, s, o)
	case s.Archive != nil:
		rev.ID = lookArchive(s, o)
	case s.Upload != "":
		rev.ID = digest("upload", s.Upload)
	default:
		rev.ID, err = digestEntries(ctx, inlineEntries(s.Inline, o))
	}
	if err != nil {
		return Revision{}, explain(ctx, err)
	}
	return rev, nil
}

// Fetch returns the bundle of a revision, or of the current one if rev is zero. For Git that is the revision's
// commit, wherever the ref is by now. A Path has no history, so Fetch fails if it has changed since [Look].
// An Upload is already in the artifact store, and the caller reads it from there.
func Fetch(ctx context.Context, s *v1alpha1.Source, rev Revision, o Options) (packed []byte, err error) {
	if err := check(s); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	switch {
	case s.Git != nil:
		packed, err = fetchGit(ctx, s.Git, rev.Commit, o)
	case s.Path != "":
		packed, err = fetchPath(ctx, s, rev.ID, o)
	case s.Archive != nil:
		packed, err = fetchArchive(ctx, s, o)
	case s.Upload != "":
		err = problem.Errorf(errInvalid, "an upload is read from the fleet that took it")
	default:
		packed, err = bundle.Write(inlineEntries(s.Inline, o))
	}
	if err != nil {
		return nil, explain(ctx, err)
	}
	return packed, nil
}

func check(s *v1alpha1.Source) error {
	if field, wrong := Validate(s); wrong != "" {
		return problem.Errorf(errInvalid, "%s: %s", strings.TrimSuffix("source."+field, "."), wrong)
	}
	return nil
}

func digest(parts ...string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", parts))
	return hex.EncodeToString(sum[:])
}

// nameless is the key of an inline file that the runtime names.
const nameless = "-"

func inlineEntries(files map[string]string, o Options) []bundle.Entry {
	entries := make([]bundle.Entry, 0, len(files))
	for name, content := range files {
		if name == nameless {
			name = o.loneName("")
		}
		entries = append(entries, memoryFile(name, []byte(content)))
	}
	return entries
}

// memoryFile is a file that came without a mode. It is executable if it is a script.
func memoryFile(name string, content []byte) bundle.Entry {
	e := bundle.Entry{Name: name, Size: int64(len(content)), Open: func() (io.ReadCloser, error) {
		return io.NopCloser(bytes.NewReader(content)), nil
	}}
	if bytes.HasPrefix(content, []byte("#!")) {
		e.Mode = 0o755
	}
	return e
}

func hasFile(entries []bundle.Entry) bool {
	return slices.ContainsFunc(entries, func(e bundle.Entry) bool { return e.Mode.IsRegular() })
}

// digestEntries hashes all that a bundle of entries would hold, without the cost of compressing it.
func digestEntries(ctx context.Context, entries []bundle.Entry) (string, error) {
	entries, err := bundle.Arrange(entries)
	if err != nil {
		return "", err
	}
	sum := sha256.New()
	for _, e := range entries {
		if err := ctx.Err(); err != nil {
			return "", err
		}
		_, _ = fmt.Fprintf(sum, "%q %d %q\n", e.Name, e.Mode.Type(), e.Target)
		if !e.Mode.IsRegular() {
			continue
		}
		_, _ = fmt.Fprintln(sum, e.Mode&0o111 != 0, e.Size)
		content, err := e.Open()
		if err != nil {
			return "", err
		}
		_, err = io.Copy(sum, content)
		_ = content.Close()
		if err != nil {
			return "", err
		}
	}
	return hex.EncodeToString(sum.Sum(nil)), nil
}
