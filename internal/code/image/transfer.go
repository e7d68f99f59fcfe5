package image

import (
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

// FullRepository returns the one spelling of HOST/PATH. It takes no name for Docker Hub's unless the name says so.
func FullRepository(text string) (repository string, ok bool) {
	first, _, hasPath := strings.Cut(text, "/")
	host, path := locate(text)
	if !hasPath || !IsRepository(text) || host != canonicalHost(first) || !isHost(host) || wanders(path) {
		return "", false
	}
	return host + "/" + path, true
}

// Access asks to move content to or from a repository.
type Access struct {
	Repository string              // as from [FullRepository]
	Auth       authn.Authenticator // nil for the Docker config's
	Push       bool
	MaxBytes   int64 // of one answer
}

// Transfer is a login to one repository, for content that is too large for a lookup.
type Transfer struct {
	Repository name.Repository
	Puller     *remote.Puller
	Pusher     *remote.Pusher

	session session
}

// Open logs in.
func (r *Registries) Open(ctx context.Context, access Access) (*Transfer, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	host, path := locate(access.Repository)
	registry, err := r.wire.registry(host)
	if err != nil {
		return nil, malformed(access.Repository)
	}
	repo, auth := registry.Repo(path), access.Auth
	if auth == nil {
		if auth, err = r.configAuth(ctx, repo); err != nil {
			return nil, problem.Errorf(ErrUnusable, "cannot read the Docker config's credentials for %s: %s", host, tame(err.Error())).
				WithFix("mend the file or helper of --docker-config")
		}
	}
	t := &Transfer{Repository: repo, session: session{
		ref: Reference{Repository: access.Repository}, repo: repo, wire: r.wire, sent: auth != authn.Anonymous,
	}}

	scope := transport.PullScope
	if access.Push {
		scope = transport.PushScope
	}
	authorised, err := transport.NewWithContext(ctx, registry, auth, wideWire{r.wire, access.MaxBytes}, []string{repo.Scope(scope)})
	if err == nil {
		t.Puller, err = remote.NewPuller(remote.WithTransport(authorised))
	}
	if err == nil {
		t.Pusher, err = remote.NewPusher(remote.WithTransport(authorised),
			remote.WithRetryBackoff(remote.Backoff{Duration: 100 * time.Millisecond, Factor: 3, Steps: 3}))
	}
	if err != nil {
		return nil, t.session.explain(err, "a login that cannot be used", nil)
	}
	return t, nil
}

// Explain gives an error of the puller or the pusher its kind, and a message that holds no credential.
// A 404 gives absent, unless that is nil.
func (t *Transfer) Explain(err, absent error) error {
	return t.session.explain(err, "an answer that cannot be used", absent)
}

// wideWire is a wire with another bound on answers.
type wideWire struct {
	wire     *wire
	maxBytes int64
}

func (w wideWire) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := w.wire.send(req)
	if err == nil && resp.StatusCode == http.StatusOK {
		cutBody(resp, w.maxBytes)
	}
	return resp, err
}
