package image

import (
	"context"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

// Each row of the table is checked against an error from the real library, so a change of wording fails here.
func TestErrorTexts(t *testing.T) {
	s, dir := serve(t, true), t.TempDir()
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	write(t, dir, "docker-credential-test", "#!/bin/sh\necho "+password+"; exit 1")
	r := s.registries(RegistryConfig{DockerConfig: write(t, dir, "config.json", `{"credsStore": "test"}`)})
	defer r.transport.base.CloseIdleConnections()
	repo := testkit.Must(r.repository(s.request(":v1").Ref))
	logIn := func(ctx context.Context) error {
		_, err := transport.NewWithContext(ctx, repo.Registry, authn.Anonymous, r.transport, nil)
		return err
	}

	_, failedHelper := r.keychain.Resolve(repo)
	s.set(func(w http.ResponseWriter, r *http.Request) bool {
		return on("/token", answer(http.StatusOK, "application/json", `{"refresh_token": "`+password+`"}`))(w, r) || tokenAuth(s.URL)(w, r)
	})
	noToken := logIn(t.Context())
	expired, cancel := context.WithDeadline(t.Context(), time.Now())
	defer cancel()

	cases := []struct {
		err           error
		removed, kept string
	}{
		{failedHelper, password, "error getting credentials"},
		{noToken, password, "no token"},
		{logIn(expired), "deadline", "no answer in time"},
	}
	if len(cases) != len(errorTexts) {
		t.Fatalf("%d cases for %d rows", len(cases), len(errorTexts))
	}
	for i, c := range cases {
		if c.err == nil || !errorTexts[i].pattern.MatchString(c.err.Error()) || !strings.Contains(c.err.Error(), c.removed) {
			t.Fatalf("the row %s does not fit the library's error: %v", errorTexts[i].pattern, c.err)
		}
		if got := libraryText(c.err); strings.Contains(got, c.removed) || !strings.Contains(got, c.kept) {
			t.Errorf("%q becomes %q", c.err, got)
		}
	}
}
