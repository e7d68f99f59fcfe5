package image

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/Masterminds/semver/v3"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

// Request asks what a reference means.
type Request struct {
	Ref      Reference // qualified
	Platform string    // such as linux/amd64 or linux/arm/v7
	Scope    string    // names the credentials; requests share a pin only within one scope
	// Keychains may be nil. It is called only when a registry is asked, also in the background after the
	// request has ended. Each that has an entry is tried in turn, and then the Docker config.
	Keychains func(context.Context) ([]authn.Keychain, error)
}

// hash identifies the pin of a request. Requests with the same hash share it.
func (r Request) hash() string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", []string{r.Ref.Repository, r.Ref.Tag, r.Ref.Range, r.Ref.Digest, r.Platform, r.Scope}))
	return hex.EncodeToString(sum[:16])
}

// at returns the request for one tag of a range.
func (r Request) at(tag string) Request {
	r.Ref = Reference{Repository: r.Ref.Repository, Tag: tag}
	return r
}

// session reads one repository with one credential.
type session struct {
	ref       Reference
	repo      name.Repository
	transport *guardedTransport
	sent      bool // whether the lookup has credentials
	puller    *remote.Puller
}

// open logs in, and returns the authorised transport. Given that, the puller adds no retries, which would take seconds.
func (s *session) open(ctx context.Context, auth authn.Authenticator, base http.RoundTripper, scope string) (http.RoundTripper, error) {
	authorised, err := transport.NewWithContext(ctx, s.repo.Registry, auth, base, []string{s.repo.Scope(scope)})
	if err == nil {
		s.puller, err = remote.NewPuller(remote.WithTransport(authorised))
	}
	// A 404 at the login says nothing about the image, and must not drop its pin.
	return authorised, s.explain(err, badLogin, nil)
}

// lookUp asks the registry what req means now. known, which may be nil, is the previous answer. Even on failure it
// returns a pin with the time of the lookup, so that the caller can record that the image is gone.
func (r *Registries) lookUp(ctx context.Context, req Request, known *pin) (*pin, error) {
	found := &pin{confirmed: time.Now()}
	return found, r.withEachCredential(ctx, req, func(s *session) (err error) {
		if req.Ref.Range != "" {
			found.Tag, err = s.tag(ctx)
		} else {
			found.Image, err = s.image(ctx, req.Platform, known)
		}
		return err
	})
}

// withEachCredential runs query with each credential of req, and then with the Docker config's or none, until the
// registry neither refuses nor reports the image missing. Some registries answer 404 for what a caller may not see.
func (r *Registries) withEachCredential(ctx context.Context, req Request, query func(*session) error) error {
	repo, err := r.repository(req.Ref)
	if err != nil {
		return err
	}
	auths, absent, err := requestAuths(ctx, req, repo)
	if err != nil {
		return err
	}

	var refusal error // the most telling failure so far
	for i := 0; i <= len(auths); i++ {
		var auth authn.Authenticator
		var configErr error
		if i < len(auths) {
			auth = auths[i]
		} else if auth, configErr = r.configAuth(ctx, repo); configErr != nil {
			auth = authn.Anonymous // a public image needs no credentials
		}
		s := &session{ref: req.Ref, repo: repo, transport: r.transport, sent: len(auths) > 0 || auth != authn.Anonymous}
		if _, err = s.open(ctx, auth, r.transport, transport.PullScope); err == nil {
			err = query(s)
		}
		missing := errors.Is(err, ErrNotFound)
		switch {
		case !missing && !errors.Is(err, ErrDenied):
			return err
		case configErr != nil && !errors.Is(refusal, ErrNotFound):
			refusal = problem.Errorf(ErrDenied, "image %s may need the Docker config's credentials, which could not be read and were not sent: %s",
				req.Ref, oneLine(configErr.Error())).WithFix("fix the file or helper of --docker-config, or use imagePullSecrets")
		case refusal == nil, missing && auth != authn.Anonymous:
			refusal = err
		}
	}
	if absent != "" && errors.Is(refusal, ErrDenied) {
		return problem.From(fmt.Errorf("there is no %s, and %w", absent, refusal))
	}
	return refusal
}

func (r *Registries) repository(ref Reference) (name.Repository, error) {
	host, path := locate(ref.Repository)
	if _, err := Parse(ref.String()); err != nil {
		return name.Repository{}, err
	}
	if hasDotSegment(path) || !isHost(host) || ref.Tag+ref.Range+ref.Digest == "" {
		return name.Repository{}, problem.Errorf(ErrMalformed, "%q names no image that a registry could hold", ref).
			WithFix("write REGISTRY/PATH:TAG")
	}
	registry, err := r.transport.registry(host)
	if err != nil {
		return name.Repository{}, malformed(ref.String())
	}
	return registry.Repo(path), nil
}

// requestAuths returns what the keychains of req hold for repo, and the first of them that is absent.
func requestAuths(ctx context.Context, req Request, repo name.Repository) (auths []authn.Authenticator, absent Absent, err error) {
	if req.Keychains == nil {
		return nil, "", nil
	}
	fail := func(err error) error {
		switch known, ok := errors.AsType[*problem.Error](err); {
		case !ok:
			return problem.Errorf(ErrUnreachable, "cannot get the credentials for image %s: %s", req.Ref, oneLine(err.Error())).
				WithFix("check its imagePullSecrets")
		case known.Reason == ErrNotFound: // callers would take this reason to mean that the image is gone, and drop its pin
			whole := problem.From(err)
			return &problem.Error{Reason: ErrDenied, Cause: errors.New(whole.Cause.Error()), Fix: whole.Fix}
		}
		return err
	}
	keychains, err := req.Keychains(ctx)
	if err != nil {
		return nil, "", fail(err)
	}
	for _, keychain := range keychains {
		if missing, ok := keychain.(Absent); ok && absent == "" {
			absent = missing
		}
		auth, err := authn.Resolve(ctx, keychain, repo)
		if err != nil {
			return nil, "", fail(err)
		}
		if auth != authn.Anonymous {
			auths = append(auths, auth)
		}
	}
	return auths, absent, nil
}

// configAuth returns the Docker config's credentials for repo. The library cannot stop a credential helper that hangs,
// so configAuth abandons it after half of lookupTimeout, which leaves time for a lookup without credentials.
func (r *Registries) configAuth(ctx context.Context, repo name.Repository) (authn.Authenticator, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout/2)
	defer cancel()
	late := errors.New("its credential helper does not answer")
	select {
	case r.helpers <- struct{}{}:
	case <-ctx.Done():
		return nil, late
	}
	var auth authn.Authenticator
	done := make(chan error, 1)
	go func() {
		defer func() { <-r.helpers }()
		var err error
		auth, err = r.keychain.Resolve(repo)
		done <- err
	}()
	select {
	case err := <-done:
		if err != nil {
			return nil, errors.New(libraryText(err))
		}
		return auth, nil
	case <-ctx.Done():
		return nil, late
	}
}

// maxTags bounds a list of tags, over all its pages.
const maxTags = 200_000

// tag returns the tag that a range means.
func (s *session) tag(ctx context.Context) (string, error) {
	constraint, err := semver.NewConstraint(s.ref.Range)
	if err != nil {
		return "", malformed(s.ref.String())
	}
	if s.ref.Tag != "" {
		_, err := s.puller.Head(ctx, s.repo.Tag(s.ref.Tag))
		// The library's HEAD needs headers that some registries omit, so a GET is tried too.
		if errors.Is(s.explain(err, badManifest, s.missing()), ErrUnusable) {
			_, err = s.puller.Get(ctx, s.repo.Tag(s.ref.Tag))
		}
		if err = s.explain(err, badManifest, s.missing()); !errors.Is(err, ErrNotFound) {
			return s.ref.Tag, err
		}
	}
	tags, err := s.tags(ctx)
	if err != nil {
		return "", err
	}

	var newest []string
	for _, version := range newestFirst(tags) {
		if constraint.Check(version) {
			return version.Original(), nil
		}
		if len(newest) < 5 {
			newest = append(newest, version.Original())
		}
	}
	if len(newest) == 0 {
		return "", problem.Errorf(ErrNotFound, "image %s has no tag that is a version", s.ref).WithFix("name a tag, or push one such as v1.0.0")
	}
	return "", problem.Errorf(ErrNotFound, "no version matches image %s, whose newest are %s", s.ref, oneLine(strings.Join(newest, ", "))).
		WithFix("widen the range, or push a version in it")
}

// newestFirst returns the tags that are versions. Of equal ones, the most specific spelling comes first.
func newestFirst(tags []string) []*semver.Version {
	var versions []*semver.Version
	for _, tag := range tags {
		// Signatures and builds of single commits are no releases.
		if strings.HasPrefix(tag, "sha256-") || strings.Contains(tag, "-git-") {
			continue
		}
		if version, err := semver.NewVersion(tag); err == nil && IsTag(tag) {
			versions = append(versions, version)
		}
	}
	slices.SortFunc(versions, func(a, b *semver.Version) int {
		tagA, tagB := a.Original(), b.Original()
		return cmp.Or(b.Compare(a), strings.Count(tagB, ".")-strings.Count(tagA, "."), strings.Compare(tagB, tagA))
	})
	return versions
}

// tags lists the repository's tags page by page, because the library's List has no limit on their number.
func (s *session) tags(ctx context.Context) ([]string, error) {
	const bad = "a list of tags that cannot be read, or whose next page is elsewhere"
	lister, err := s.puller.Lister(ctx, s.repo)
	if err != nil {
		return nil, s.explain(err, bad, s.missing())
	}
	var tags []string
	for size, address := 0, ""; lister.HasNext(); {
		page, err := lister.Next(ctx)
		if err != nil { // a 404 for a later page does not mean that the repository is gone
			return nil, s.explain(err, bad, s.badAnswer("a list of tags that breaks off"))
		}
		if page.Next != "" && page.Next == address {
			return nil, s.badAnswer("a list of tags whose next page is the same")
		}
		tags, size, address = append(tags, page.Tags...), size+len(strings.Join(page.Tags, "")), page.Next
		if len(tags) > maxTags || size > 4*maxDocument {
			return nil, problem.Errorf(ErrUnusable, "image %s has too many tags to search", s.ref).WithFix("name a tag")
		}
	}
	return tags, nil
}
