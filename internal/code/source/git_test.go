package source_test

import (
	"context"
	"crypto"
	"crypto/ed25519"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/code/source"
	"github.com/fnfleet/fnfleet/internal/platform/secrets"
	"github.com/fnfleet/fnfleet/internal/testkit"
	"github.com/fnfleet/fnfleet/internal/testkit/gitkit"
)

// secret gives options with one Secret, named git.
func secret(keys files) source.Options {
	return source.Options{Secrets: func(_ context.Context, name string) (map[string][]byte, error) {
		if name != "git" {
			return nil, fmt.Errorf("%w %s", secrets.ErrNotFound, name)
		}
		data := map[string][]byte{}
		for key, value := range keys {
			data[key] = []byte(value)
		}
		return data, nil
	}}
}

func repository(url, ref, baseDir string) v1alpha1.Source {
	return v1alpha1.Source{Git: &v1alpha1.GitSource{URL: url, Ref: ref, BaseDir: baseDir, Secret: "git"}}
}

// transports returns a server's URL, and the options that open it. The build tag e2e adds SSH, which needs sshd.
var transports = map[string]func(*gitkit.Server) (url string, o source.Options){
	"http": func(s *gitkit.Server) (string, source.Options) {
		return s.HTTPURL, secret(files{"username": s.User, "password": s.Password})
	},
}

// overEachTransport runs a test with each, on a new server.
func overEachTransport(t *testing.T, test func(t *testing.T, server *gitkit.Server, url string, o source.Options)) {
	t.Helper()
	t.Parallel()
	for name, open := range transports {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := gitkit.New(t, "127.0.0.1")
			url, o := open(s)
			test(t, s, url, o)
		})
	}
}

func TestGitRefs(t *testing.T) {
	overEachTransport(t, func(t *testing.T, server *gitkit.Server, url string, o source.Options) {
		t.Helper()
		old := server.Commit(files{"f/v": "old"})
		tagged := server.Commit(files{"f/v": "tagged"})
		server.Tag("v1")
		server.Git("tag", "light")
		server.Git("branch", "release/1")
		write(t, server.Dir(), files{"f/bin/run": "-> ../run"})
		server.Commit(files{"f/v": "new", "f/run": "#!/bin/sh", "README": ""})

		wantFiles(t, repository(url, "", "/f/"), o, files{"v": "new", "run": "*#!/bin/sh", "bin/run": "-> ../run"})
		for _, ref := range []string{"v1", "light", "release/1", "refs/tags/v1", strings.ToUpper(tagged)} {
			s := repository(url, ref, "")
			rev, err := source.Look(t.Context(), &s, o)
			testkit.Check(t, err)
			if got := unpack(t, testkit.Must(source.Fetch(t.Context(), &s, rev, o))); rev.Commit != tagged || got["f/v"] != "tagged" {
				t.Errorf("%s is %s with %v", ref, rev.Commit, got)
			}
		}
		wantFiles(t, repository(url, old, "f"), o, files{"v": "old"})
	})
}

func TestGitFetchesThePinnedCommit(t *testing.T) {
	overEachTransport(t, func(t *testing.T, server *gitkit.Server, url string, o source.Options) {
		t.Helper()
		// Versions that are long and alike travel as deltas.
		version := func(n int) files { return files{"v": strings.Repeat("line\n", 200) + fmt.Sprint(n)} }
		server.Commit(version(0))
		s := repository(url, "main", "")
		pinned := testkit.Must(source.Look(t.Context(), &s, o))
		stillThere := func(when string) {
			t.Helper()
			packed, err := source.Fetch(t.Context(), &s, pinned, o)
			if err != nil || unpack(t, packed)["v"] != version(0)["v"] {
				t.Errorf("%s: another content, or %v", when, err)
			}
		}
		server.Commit(version(1))
		if testkit.Must(source.Look(t.Context(), &s, o)).ID == pinned.ID {
			t.Error("a commit did not change the revision")
		}
		stillThere("one commit later")
		for n := range 17 {
			server.Commit(version(n + 2))
		}
		stillThere("many commits later")
		server.Git("config", "uploadpack.allowAnySHA1InWant", "true")
		stillThere("on a server that gives any commit")
		wantFailure(t, repository(url, strings.Repeat("a", 40), ""), o, notFound, "no commit aaaa")
	})
}

func TestWhatGitDoesNotHave(t *testing.T) {
	overEachTransport(t, func(t *testing.T, server *gitkit.Server, url string, o source.Options) {
		t.Helper()
		wantFailure(t, repository(url, "", ""), o, notFound, "no commits")
		write(t, server.Dir(), files{"fns/hello/up": "-> ../../README"})
		commit := server.Commit(files{"fns/hello/a": "", "README": ""})
		server.Git("update-index", "--add", "--cacheinfo", "160000,"+commit+",vendor")
		server.Git("commit", "--message=Add a submodule")

		wantFiles(t, repository(url, "", ""), o, files{"fns/hello/a": "", "fns/hello/up": "-> ../../README", "README": ""})
		wantFailure(t, repository(url+"x", "", ""), o, notFound, "no repository")
		wantFailure(t, repository(url, "master", ""), o, notFound, `"master"`, "main")
		wantFailure(t, repository(url, commit[:8], ""), o, notFound, "all 40 digits")
		wantFailure(t, repository(url, strings.Repeat("a", 40), ""), o, notFound, "no commit aaaa")
		wantFailure(t, repository(url, "", "fns/helo"), o, notFound, "fns/helo", "hello", "git.baseDir")
		wantFailure(t, repository(url, "", "README"), o, notFound, "is a file")
		wantFailure(t, repository(url, "", "vendor"), o, notFound, "submodule")
		wantFailure(t, repository(url, "", "fns/hello"), o, invalid, `"up"`, "outside")
		server.Git("symbolic-ref", "HEAD", "refs/heads/gone")
		wantFailure(t, repository(url, "", ""), o, notFound, "no default branch")
	})
}

func TestGitPasswords(t *testing.T) {
	t.Parallel()
	server := gitkit.New(t, "127.0.0.1")
	server.Commit(files{"a": ""})
	s := repository(server.HTTPURL, "", "")
	for _, password := range append(fromWindows(server.Password+"\n"), server.Password+"\n") {
		wantFiles(t, s, secret(files{"username": server.User + "\n", "password": password}), files{"a": ""})
	}
	as := func(user string) v1alpha1.Source {
		return repository(strings.Replace(server.HTTPURL, "//", "//"+user+"@", 1)+"/", "", "")
	}
	wantFiles(t, as(server.User), secret(files{"password": server.Password}), files{"a": ""})

	wantFailure(t, as(hidden), secret(files{"password": hidden}), denied, "refused", "Secret git")
	wantFailure(t, s, secret(files{"username": server.User, "password": server.Password + " \n"}), denied, "ends with a space")
	wantFailure(t, s, secret(files{"password": hidden}), denied, "no username")
	wantFailure(t, s, secret(files{"key": hidden}), denied, "no password")
	wantFailure(t, s, source.Options{}, denied, "no Secret git", "create it")
	wantFailure(t, s, source.Options{Secrets: func(context.Context, string) (map[string][]byte, error) { return nil, io.EOF }}, unavailable, "Secret git")
	s.Git.Secret = ""
	wantFailure(t, s, source.Options{}, denied, "needs credentials")
}

func TestGitURLOfAWebPage(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "<html>Sign in") }))
	defer server.Close()
	wantFailure(t, v1alpha1.Source{Git: &v1alpha1.GitSource{URL: server.URL}}, source.Options{}, notFound, "git clone")
}

func TestGitThatUnpacksLarge(t *testing.T) {
	t.Parallel()
	line := func(text string) string { return fmt.Sprintf("%04x%s", len(text)+4, text) }
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/x-git-upload-pack-advertisement")
		if r.Method == http.MethodGet {
			_, _ = io.WriteString(w, line(strings.Repeat("a", 40)+" HEAD\x00\n")+line(strings.Repeat("a", 40)+" refs/heads/main\n")+"0000")
			return
		}
		// The pack starts with a blob of 4 GiB.
		_, _ = io.WriteString(w, line("NAK\n")+"PACK\x00\x00\x00\x02\x00\x00\x00\x01\xb0\x80\x80\x80\x80\x01")
	}))
	defer server.Close()
	wantFailure(t, v1alpha1.Source{Git: &v1alpha1.GitSource{URL: server.URL}}, source.Options{}, invalid, "512 MiB")
}

func newKey() ed25519.PrivateKey {
	_, key, _ := ed25519.GenerateKey(nil)
	return key
}

func encode(key crypto.PrivateKey, passphrase string) string {
	if passphrase == "" {
		return string(pem.EncodeToMemory(testkit.Must(ssh.MarshalPrivateKey(key, ""))))
	}
	return string(pem.EncodeToMemory(testkit.Must(ssh.MarshalPrivateKeyWithPassphrase(key, "", []byte(passphrase)))))
}

func TestASilentGitServerTimesOut(t *testing.T) {
	t.Parallel()
	o := secret(files{"username": "ada", "password": hidden, "key": encode(newKey(), "")})
	for _, scheme := range []string{"http", "ssh"} {
		listener := testkit.Must(net.Listen("tcp", "127.0.0.1:0"))
		t.Cleanup(func() { _ = listener.Close() })
		s := repository(scheme+"://"+listener.Addr().String()+"/f.git", "", "")

		ctx, cancel := context.WithCancel(t.Context())
		ended := make(chan error)
		go func() { _, err := source.Look(ctx, &s, o); ended <- err }()
		conn := testkit.Must(listener.Accept())
		cancel()
		if err := testkit.Receive(t, "the end of the call", ended); !errors.Is(err, context.Canceled) {
			t.Errorf("%s: %v", scheme, err)
		}
		_ = conn.Close()

		ctx, cancel = context.WithTimeout(t.Context(), 20*time.Millisecond)
		_, err := source.Look(ctx, &s, o)
		cancel()
		wantError(t, err, unavailable, "did not answer in time")
	}
}
