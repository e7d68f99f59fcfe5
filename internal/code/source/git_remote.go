package source

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strings"

	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/protocol/packp"
	"github.com/go-git/go-git/v5/plumbing/protocol/packp/capability"
	"github.com/go-git/go-git/v5/plumbing/protocol/packp/sideband"
	"github.com/go-git/go-git/v5/plumbing/transport"
	githttp "github.com/go-git/go-git/v5/plumbing/transport/http"
	"github.com/go-git/go-git/v5/storage/memory"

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
	shown  string // the URL for messages, without credentials
	secret map[string][]byte
	// budget is how many more bytes the server may send in this session.
	budget int64
}

func newRemote(ctx context.Context, g *v1alpha1.GitSource, o Options) (*remote, error) {
	u, err := parseGitURL(g.URL)
	if err != nil {
		return nil, err
	}
	r := &remote{git: g, url: u, shown: redact(u)}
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
		return nil, problem.Errorf(errDenied, "%w", err).WithFix("create it, or correct git.secret")
	case err != nil:
		return nil, problem.Errorf(errUnavailable, "cannot read the Secret %s of git.secret: %v", g.Secret, err)
	}
	return r, nil
}

// secretValue returns a value of the Secret without the line end that echo and editors leave.
func (r *remote) secretValue(key string) string {
	return strings.TrimRight(decodeText(string(r.secret[key])), "\r\n")
}

// open starts a session and reads the refs.
func (r *remote) open(ctx context.Context) (s session, refs *packp.AdvRefs, err error) {
	r.budget = maxDownload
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

// download fetches a pack. If the server lacks a wanted object, the error is [plumbing.ErrObjectNotFound].
func (r *remote) download(
	ctx context.Context, s session, offered *capability.List, wants []plumbing.Hash, depth int,
) (*memory.Storage, error) {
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
	if err = gitErrorTexts.translate(err); errors.Is(err, plumbing.ErrObjectNotFound) {
		return nil, err
	} else if err != nil {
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

// limitedStream reads from the server, and fails once the session's budget is spent.
type limitedStream struct {
	io.ReadCloser
	budget *int64
}

func (m limitedStream) Read(p []byte) (int, error) {
	n, err := m.ReadCloser.Read(p)
	if *m.budget -= int64(n); *m.budget < 0 {
		return 0, bundle.ErrTooLarge
	}
	return n, err
}

func init() {
	// go-git hides multi_ack, as it cannot negotiate with it, but Azure DevOps demands it. A client that has no
	// objects never negotiates.
	transport.UnsupportedCapabilities = nil
}

func (r *remote) dialHTTP() (session, error) {
	// The URL's user may be a token. It is left out of the endpoint, so that go-git's errors cannot quote it.
	endpoint, err := transport.NewEndpoint(strings.TrimSuffix(r.shown, "/"))
	if err != nil {
		return nil, err
	}
	var auth transport.AuthMethod
	user, password := cmp.Or(r.secretValue("username"), r.url.User.Username()), r.secretValue("password")
	switch {
	case r.git.Secret != "" && password == "":
		return nil, problem.Errorf(errDenied, "the Secret %s has no password", r.git.Secret).
			WithFix("for HTTP give it the keys username and password, which may be a token, and for a private key use an SSH URL")
	case r.git.Secret != "" && user == "":
		return nil, problem.Errorf(errDenied, "the Secret %s has no username", r.git.Secret).
			WithFix("add that key beside password")
	case user != "":
		auth = &githttp.BasicAuth{Username: user, Password: password}
	}
	return githttp.NewClient(&http.Client{Transport: gitTransport{r}}).NewUploadPackSession(endpoint, auth)
}

// gitTransport counts responses against the budget, and refuses those that do not come from a Git server.
type gitTransport struct{ *remote }

func (t gitTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := http.DefaultTransport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	kind := response.Header.Get("Content-Type")
	fromGit := strings.HasPrefix(kind, "application/x-git-")
	if response.StatusCode < http.StatusMultipleChoices && request.Method == http.MethodGet && !fromGit {
		_ = response.Body.Close()
		return nil, problem.Errorf(errNotFound, "%s answered with %.60q, as a web or sign-in page would, and not as a Git server",
			t.shown, kind).
			WithFix("use the URL that git clone takes, and check git.secret")
	}
	response.Body = limitedStream{response.Body, &t.budget}
	return response, nil
}

// scpLike is USER@HOST:PATH.
var scpLike = regexp.MustCompile(`^([^@:/\s]+)@([^@:/\s\[\]]+|\[[0-9a-fA-F:.]+\]):([^@]+)$`)

// parseGitURL gives USER@HOST:PATH the scheme ssh, and leaves its path as it is written. No error quotes the URL.
func parseGitURL(address string) (*url.URL, error) {
	u, err := url.Parse(address)
	if parts := scpLike.FindStringSubmatch(address); parts != nil {
		u, err = &url.URL{Scheme: "ssh", User: url.User(parts[1]), Host: parts[2], Path: parts[3]}, nil
	}
	if err != nil || u.Scheme != "https" && u.Scheme != "http" && u.Scheme != "ssh" || u.Hostname() == "" {
		return nil, errors.New("write a URL that starts with https://, http:// or ssh://, or is USER@HOST:PATH; " +
			"for a folder beside the definition, use path")
	}
	// A password with a slash in it parses as a port and a path.
	if _, ok := u.User.Password(); ok || u.Port() != "" && u.User == nil && strings.Contains(u.Path, "@") {
		return nil, errors.New("a password here would show wherever the function does; " +
			"put username and password in a Secret, and name it in git.secret")
	}
	switch {
	case u.RawQuery != "" || u.Fragment != "":
		return nil, errors.New("remove the part from ? or #; " +
			"a branch goes in git.ref, a folder in git.baseDir and a token in the Secret of git.secret")
	case u.Scheme == "ssh" && (u.Path == "" || u.Path[0] == '-'):
		return nil, errors.New("write the repository's path after the host, as in ssh://git@example.com/team/functions.git")
	}
	return u, nil
}
