package source

import (
	"context"
	"errors"
	"io"
	"net/url"
	"strings"

	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/protocol/packp"
	"github.com/go-git/go-git/v5/plumbing/protocol/packp/capability"
	"github.com/go-git/go-git/v5/plumbing/protocol/packp/sideband"
	"github.com/go-git/go-git/v5/plumbing/transport"
	"github.com/go-git/go-git/v5/storage/memory"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/code/bundle"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/platform/secrets"
)

// maxDownload bounds what a Git server may send in one session. It is more than a bundle may be, because a commit
// comes whole, with what is outside baseDir.
const maxDownload = 2 * bundle.MaxSize

// session is one conversation with a server's git-upload-pack: its refs, then at most one pack.
type session interface {
	AdvertisedReferencesContext(context.Context) (*packp.AdvRefs, error)
	UploadPack(context.Context, *packp.UploadPackRequest) (*packp.UploadPackResponse, error)
	io.Closer
}

// remote is a repository and the credentials for it.
type remote struct {
	git    *v1alpha1.GitSource
	url    *url.URL
	shown  string
	secret map[string][]byte
	// room is how much more the server may send in this session.
	room int64
}

func newRemote(ctx context.Context, g *v1alpha1.GitSource, o Options) (*remote, error) {
	u, err := parseGitURL(g.URL)
	if err != nil {
		return nil, err
	}
	r := &remote{git: g, url: u, shown: show(u)}
	if scpLike.MatchString(g.URL) {
		r.shown = u.Host + ":" + u.Path
	}
	if g.Secret == "" {
		return r, nil
	}
	read := o.Secrets
	if read == nil {
		read = secrets.Folder("")
	}
	switch r.secret, err = read(ctx, g.Secret); {
	case errors.Is(err, secrets.ErrNotFound):
		return nil, problem.Errorf(fnfleetv1.ReasonSourceDenied, "%v", err).WithFix("create it, or correct git.secret")
	case err != nil:
		return nil, problem.Errorf(fnfleetv1.ReasonSourceUnavailable, "cannot read the Secret %s of git.secret: %v", g.Secret, err)
	}
	return r, nil
}

// line returns a value of the Secret without the line end that echo and editors leave.
func (r *remote) line(key string) string { return strings.TrimRight(text(r.secret[key]), "\r\n") }

// open starts a session and reads the refs.
func (r *remote) open(ctx context.Context) (s session, refs *packp.AdvRefs, err error) {
	r.room = maxDownload
	if r.url.Scheme == "ssh" {
		s, err = r.dialSSH(ctx)
	} else {
		s, err = r.dialHTTP()
	}
	if err != nil {
		return nil, nil, r.explain(ctx, err)
	}
	if refs, err = s.AdvertisedReferencesContext(ctx); err != nil {
		_ = s.Close()
		return nil, nil, r.explain(ctx, err)
	}
	return s, refs, nil
}

// download fetches a pack. If the server has not got what is wanted, the error is [plumbing.ErrObjectNotFound].
func (r *remote) download(ctx context.Context, s session, offered *capability.List, wants []plumbing.Hash, depth int) (*memory.Storage, error) {
	if len(wants) == 0 {
		return nil, plumbing.ErrObjectNotFound
	}
	request := packp.NewUploadPackRequestFromCapabilities(offered)
	request.Wants = wants
	if depth > 0 && offered.Supports(capability.Shallow) {
		request.Depth = packp.DepthCommits(depth)
		_ = request.Capabilities.Set(capability.Shallow)
	}
	if offered.Supports(capability.NoProgress) {
		_ = request.Capabilities.Set(capability.NoProgress)
	}
	response, err := s.UploadPack(ctx, request)
	if err != nil {
		// The protocol has no code for this, only Git's words.
		if strings.Contains(err.Error(), "not our ref") {
			return nil, plumbing.ErrObjectNotFound
		}
		return nil, r.explain(ctx, err)
	}
	defer func() { _ = response.Close() }()

	var stream io.Reader = response
	if request.Capabilities.Supports(capability.Sideband64k) || request.Capabilities.Supports(capability.Sideband) {
		stream = sideband.NewDemuxer(sideband.Sideband64k, response)
	}
	pack, err := io.ReadAll(stream)
	if err != nil {
		return nil, r.explain(ctx, err)
	}
	objects, err := unpackObjects(ctx, pack)
	if err != nil {
		return nil, r.explain(ctx, err)
	}
	return objects, nil
}

func (r *remote) explain(ctx context.Context, err error) error {
	var explained *problem.Error
	switch {
	case errors.As(err, &explained):
		return explained
	case r.room < 0 || errors.Is(err, bundle.ErrTooLarge):
		return problem.Errorf(fnfleetv1.ReasonSourceInvalid, "%v: fetching from %s takes over %d MiB, or %d MiB unpacked, with what is outside baseDir", bundle.ErrTooLarge, r.shown, maxDownload>>20, bundle.MaxUnpacked>>20).
			WithFix("name a branch or tag in git.ref, or move the function to a smaller repository")
	case errors.Is(err, transport.ErrEmptyRemoteRepository), errors.Is(err, packp.ErrEmptyAdvRefs):
		return problem.Errorf(fnfleetv1.ReasonSourceNotFound, "%s has no commits", r.shown).WithFix("push the function to it")
	case errors.Is(err, transport.ErrRepositoryNotFound):
		return problem.Errorf(fnfleetv1.ReasonSourceNotFound, "there is no repository %s, or it is hidden from these credentials", r.shown).
			WithFix("check git.url and git.secret")
	case errors.Is(err, transport.ErrAuthenticationRequired), errors.Is(err, transport.ErrAuthorizationFailed):
		if r.git.Secret == "" {
			return problem.Errorf(fnfleetv1.ReasonSourceDenied, "%s needs credentials", r.shown).
				WithFix("put username and password in a Secret, and name it in git.secret")
		}
		if password := r.line("password"); password != strings.TrimSpace(password) {
			return problem.Errorf(fnfleetv1.ReasonSourceDenied, "%s refused the password in the Secret %s, which starts or ends with a space", r.shown, r.git.Secret).
				WithFix("remove that, or correct the password")
		}
		return problem.Errorf(fnfleetv1.ReasonSourceDenied, "%s refused the username and password in the Secret %s", r.shown, r.git.Secret).
			WithFix("correct them, or let that user read the repository")
	}
	return unreachable(ctx, r.shown, err)
}

// metered is a stream from the server that uses up the session's room.
type metered struct {
	io.ReadCloser
	room *int64
}

func (m metered) Read(p []byte) (int, error) {
	n, err := m.ReadCloser.Read(p)
	if *m.room -= int64(n); *m.room < 0 {
		return 0, bundle.ErrTooLarge
	}
	return n, err
}
