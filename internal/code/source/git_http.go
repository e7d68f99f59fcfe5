package source

import (
	"cmp"
	"net/http"
	"strings"

	"github.com/go-git/go-git/v5/plumbing/transport"
	githttp "github.com/go-git/go-git/v5/plumbing/transport/http"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

func init() {
	// go-git hides multi_ack, as it cannot negotiate with it, but Azure DevOps demands it. A client that has no
	// objects never negotiates.
	transport.UnsupportedCapabilities = nil
}

func (r *remote) dialHTTP() (session, error) {
	// The endpoint has no user, which may be a token, so no error of go-git's can quote one.
	endpoint, err := transport.NewEndpoint(strings.TrimSuffix(r.shown, "/"))
	if err != nil {
		return nil, err
	}
	var auth transport.AuthMethod
	user, password := cmp.Or(r.line("username"), r.url.User.Username()), r.line("password")
	switch {
	case r.git.Secret != "" && password == "":
		return nil, problem.Errorf(fnfleetv1.ReasonSourceDenied, "the Secret %s has no password", r.git.Secret).
			WithFix("for HTTP give it the keys username and password, which may be a token, and for a private key use an SSH URL")
	case r.git.Secret != "" && user == "":
		return nil, problem.Errorf(fnfleetv1.ReasonSourceDenied, "the Secret %s has no username", r.git.Secret).
			WithFix("add that key beside password")
	case user != "":
		auth = &githttp.BasicAuth{Username: user, Password: password}
	}
	return githttp.NewClient(&http.Client{Transport: gitTransport{r}}).NewUploadPackSession(endpoint, auth)
}

// gitTransport meters answers, and refuses those that are not from Git.
type gitTransport struct{ *remote }

func (t gitTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := http.DefaultTransport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	kind := response.Header.Get("Content-Type")
	if response.StatusCode < http.StatusMultipleChoices && request.Method == http.MethodGet && !strings.HasPrefix(kind, "application/x-git-") {
		_ = response.Body.Close()
		return nil, problem.Errorf(fnfleetv1.ReasonSourceNotFound, "%s answered with %.60q, as a web or sign-in page would, and not as a Git server", t.shown, kind).
			WithFix("use the URL that git clone takes, and check git.secret")
	}
	response.Body = metered{response.Body, &t.room}
	return response, nil
}
