package image

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// lookUp asks a registry, with no pins between.
func lookUp(ctx context.Context, r *Registries, req Request) (*pin, error) {
	defer r.transport.base.CloseIdleConnections()
	return r.lookUp(ctx, req, nil)
}

func failure(t *testing.T, r *Registries, req Request) error {
	t.Helper()
	_, err := lookUp(t.Context(), r, req)
	return err
}

func TestBadRegistryConfig(t *testing.T) {
	dir := t.TempDir()
	junk := write(t, dir, "junk", password)
	for flag, configs := range map[string][]RegistryConfig{
		"--docker-config":       {{DockerConfig: dir}, {DockerConfig: junk}},
		"--registry-ca":         {{CAFile: dir + "/absent"}, {CAFile: junk}},
		"--plain-http-registry": {{PlainHTTP: []string{"http://a"}}, {PlainHTTP: []string{"a/b"}}, {PlainHTTP: []string{""}}},
	} {
		for _, cfg := range configs {
			if _, err := NewRegistries(cfg); err == nil || !strings.Contains(err.Error(), flag) || strings.Contains(err.Error(), password) {
				t.Errorf("%+v gives %v", cfg, err)
			}
		}
	}
}

func TestManifests(t *testing.T) {
	s := serve(t, true)
	r := s.registries(RegistryConfig{})
	pinned := s.push("v1", "one")
	for _, suffix := range []string{":v1", "@" + pinned} {
		want := &Image{Name: s.host + "/fn" + suffix, Pinned: s.host + "/fn@" + pinned, Entrypoint: []string{"/fn"}, Cmd: []string{"-v"}, User: "one"}
		if got, err := lookUp(t.Context(), r, s.request(suffix)); !reflect.DeepEqual(got.Image, want) {
			t.Errorf("got %+v, %v; want %+v", got.Image, err, want)
		}
	}

	attestation := s.pushFor("part", "attestation", amd64)
	attestation["annotations"] = object{"vnd.docker.reference.type": "attestation-manifest"}
	entries := []object{attestation}
	for _, platform := range []string{"unknown/unknown", "linux/amd64/v3", amd64, "linux/arm/v5", "linux/arm/v7", "linux/arm64/v8"} {
		entries = append(entries, s.pushFor("part", platform, platform))
	}
	index := s.manifest("multi", types.OCIImageIndex, object{"manifests": entries})
	s.manifest("nested", types.OCIImageIndex, object{"manifests": []object{index}})
	req := s.request(":multi")
	for platform, want := range map[string]string{amd64: amd64, "linux/arm/v7": "linux/arm/v7", "linux/arm/v6": "linux/arm/v5", "linux/arm64": "linux/arm64/v8"} {
		req.Platform = platform
		if got, err := lookUp(t.Context(), r, req); err != nil || got.Image.User != want || got.Image.Pinned != fmt.Sprint(s.host, "/fn@", index["digest"]) {
			t.Errorf("%s gets %+v, %v", platform, got.Image, err)
		}
	}
	req.Platform = "linux/s390x"
	wantError(t, failure(t, r, req), ErrUnusable, "for linux/amd64, linux/amd64/v3, linux/arm/v5, linux/arm/v7, linux/arm64/v8; build it for linux/s390x")
	testkit.Check(t, failure(t, r, s.request(":nested")))

	s.artifact("no-command", types.DockerConfigJSON, object{"os": "linux", "architecture": "amd64"})
	testkit.Check(t, failure(t, r, s.request(":no-command")))
	s.pushFor("arm", "", "linux/arm64")
	wantError(t, failure(t, r, s.request(":arm")), ErrUnusable, "linux/arm64; build it for linux/amd64")
	s.pushFor("odd", "", "\x1b\n"+strings.Repeat("x", 5000)+"/amd64")
	wantError(t, failure(t, r, s.request(":odd")), ErrUnusable)
	s.artifact("chart", "application/vnd.cncf.helm.config.v1+json", object{})
	wantError(t, failure(t, r, s.request(":chart")), ErrUnusable, "helm")
	wantError(t, failure(t, r, s.request(":absent")), ErrNotFound, "/fn:absent")
	wantError(t, failure(t, r, s.request("-absent:v1")), ErrNotFound, "/fn-absent:v1")
	wantError(t, failure(t, r, s.request("/../fn:v1")), ErrMalformed)
	if n := s.count(digest); n > 0 {
		t.Errorf("%d requests for a layer", n)
	}

	s.set(on("/blobs/", status(http.StatusNotFound)))
	wantError(t, failure(t, r, s.request(":v1")), ErrUnusable, "push it again")
	s.set(on("/blobs/", status(http.StatusOK)))
	wantError(t, failure(t, r, s.request(":v1")), ErrUnusable, "does not match")
}

// paged gives one tag on each page.
func paged(base string, tags []string) interceptor {
	return on("/tags/list", func(w http.ResponseWriter, r *http.Request) bool {
		page, _ := strconv.Atoi(r.URL.Query().Get("page"))
		if page+1 < len(tags) {
			w.Header().Set("Link", fmt.Sprintf(`<%s/v2/fn/tags/list?page=%d>; rel="next"`, base, page+1))
		}
		_ = json.NewEncoder(w).Encode(object{"tags": tags[page : page+1]})
		return true
	})
}

func TestRanges(t *testing.T) {
	s := serve(t, true)
	r := s.registries(RegistryConfig{})
	wantError(t, failure(t, r, s.request(":*")), ErrNotFound)
	s.push("2.x", "")
	wantError(t, failure(t, r, s.request(":*")), ErrNotFound, "no tag that is a version")

	tags := []string{"latest", "v1.2", "1.2.0", "v1.2.0", "v1.10.1", "v1.9.0", "v2.0.0", "v2.1.0-rc.1", "v3.0.0-git-abc", "sha256-abc.sig"}
	for _, base := range []string{"", s.URL} {
		s.set(paged(base, tags))
		for text, want := range map[string]string{"~1.2": "v1.2.0", "^1": "v1.10.1", "*": "v2.0.0", ">=2.0.0-0": "v2.1.0-rc.1", "1.x": "v1.10.1", "2.x": "2.x"} {
			if got, err := lookUp(t.Context(), r, s.request(":"+text)); err != nil || got.Tag != want {
				t.Errorf("%s gets %q, %v; want %s", text, got.Tag, err, want)
			}
		}
	}
	wantError(t, failure(t, r, s.request(":^7")), ErrNotFound, "v2.1.0-rc.1, v2.0.0, v1.10.1")

	other := serve(t, true)
	s.set(paged(other.URL, tags))
	wantError(t, failure(t, r, s.request(":^1")), ErrUnusable, "next page")
}

func TestCredentials(t *testing.T) {
	for _, scheme := range []string{"basic", "token"} {
		t.Run(scheme, func(t *testing.T) {
			s := serve(t, true)
			s.push("v1", "")
			s.set(map[string]interceptor{"basic": basicAuth, "token": tokenAuth(s.URL)}[scheme])
			good, bad := dockerConfig(s.host, password), dockerConfig(s.host, password+"!")
			dir := t.TempDir()
			write(t, dir, "config.json", "{}")
			r, req := s.registries(RegistryConfig{DockerConfig: dir}), s.request(":v1")

			wantError(t, failure(t, r, req), ErrDenied, "no credentials were sent", "does not exist", "--docker-config", "imagePullSecrets")
			req.Keychains = secrets(bad)
			wantError(t, failure(t, r, req), ErrDenied, ": credentials were sent")
			req.Keychains = secrets(dockerConfig("other.test", password), bad, good)
			testkit.Check(t, failure(t, r, req))
			absent := req
			absent.Ref.Tag = "absent"
			wantError(t, failure(t, r, absent), ErrNotFound)

			req.Keychains = secrets(bad)
			write(t, dir, "config.json", good)
			testkit.Check(t, failure(t, r, req))
			t.Setenv("DOCKER_CONFIG", dir)
			testkit.Check(t, failure(t, s.registries(RegistryConfig{}), req))

			req.Keychains = func(context.Context) ([]authn.Keychain, error) { return nil, errors.New("no API server") }
			wantError(t, failure(t, r, req), ErrUnreachable, "no API server")
			req.Keychains = func(context.Context) ([]authn.Keychain, error) {
				return nil, problem.Errorf(ErrNotFound, "no secret; make it")
			}
			wantError(t, failure(t, r, req), ErrDenied, "no secret")
		})
	}
}

func TestCredentialHelper(t *testing.T) {
	s, dir := serve(t, true), t.TempDir()
	s.push("v1", "")
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	r := s.registries(RegistryConfig{DockerConfig: write(t, dir, "config.json", `{"credsStore": "test"}`)})

	write(t, dir, "docker-credential-test", "#!/bin/sh\necho "+password+"; exit 1")
	testkit.Check(t, failure(t, r, s.request(":v1")))
	s.set(basicAuth)
	wantError(t, failure(t, r, s.request(":v1")), ErrDenied, "could not be read")
	write(t, dir, "docker-credential-test", "#!/bin/sh\necho '{\"Username\": \"user\", \"Secret\": \""+password+"\"}'")
	testkit.Check(t, failure(t, r, s.request(":v1")))
}

func TestUntrustedCertificate(t *testing.T) {
	s := serve(t, true)
	for _, cfg := range []RegistryConfig{{}, {PlainHTTP: []string{s.host}}} {
		wantError(t, failure(t, testkit.Must(NewRegistries(cfg)), s.request(":v1")), ErrUnusable, "registry "+s.host, "--registry-ca")
	}
}

func TestPlainHTTP(t *testing.T) {
	plain, secure := serve(t, false), serve(t, true)
	plain.push("v1", "")
	plain.set(basicAuth)
	keychains := secrets(dockerConfig(plain.host, password), dockerConfig(secure.host, password))
	req := plain.request(":v1")
	req.Keychains = keychains
	wantError(t, failure(t, plain.registries(RegistryConfig{PlainHTTP: []string{"127.0.0.1"}}), req), ErrUnusable, "--plain-http-registry "+plain.host)

	// Nor may another registry lead there.
	led := secure.request(":v1")
	led.Keychains = keychains
	secure.set(redirect(plain.URL))
	wantError(t, failure(t, secure.registries(RegistryConfig{}), led), ErrUnusable, "--plain-http-registry "+plain.host)
	named := serve(t, false)
	named.set(tokenAuth(strings.Replace(plain.URL, "127.0.0.1", "localhost", 1)))
	wantError(t, failure(t, named.registries(RegistryConfig{PlainHTTP: []string{named.host}}), named.request(":v1")), ErrUnusable, "--plain-http-registry localhost:")
	if n := plain.count(""); n > 0 {
		t.Fatalf("%d requests without TLS", n)
	}

	r := plain.registries(RegistryConfig{PlainHTTP: []string{plain.host}})
	testkit.Check(t, failure(t, r, req))
	plain.set(paged("", []string{"v1", "v1.1"}))
	if got, err := lookUp(t.Context(), r, plain.request(":^1")); got.Tag != "v1.1" {
		t.Errorf("got %q, %v", got.Tag, err)
	}
	plain.set(status(http.StatusServiceUnavailable))
	wantError(t, failure(t, r, req), ErrUnreachable, "503")
}

func redirect(base string) interceptor {
	return on("/manifests/", func(w http.ResponseWriter, r *http.Request) bool {
		http.Redirect(w, r, base+r.URL.Path, http.StatusTemporaryRedirect)
		return true
	})
}

func TestRedirectRule(t *testing.T) {
	s := serve(t, true)
	r := s.registries(RegistryConfig{})
	// No socket is opened but to s.
	r.transport.base.Proxy = nil
	r.transport.base.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		if address != s.host {
			return nil, errors.New("followed")
		}
		return new(net.Dialer).DialContext(ctx, network, s.host)
	}
	for host, want := range map[string]string{"127.0.0.1:444": "followed", "cdn.example": "followed", "192.0.2.1": "followed",
		"10.0.0.2": "private", "[::1]": "private", "127.1": "private", s.host: "too many redirects"} {
		s.set(redirect("https://" + host))
		wantError(t, failure(t, r, s.request(":v1")), ErrUnreachable, want)
	}
}

func answer(code int, kind types.MediaType, body string) interceptor {
	return func(w http.ResponseWriter, _ *http.Request) bool {
		w.Header().Set("Content-Type", string(kind))
		w.WriteHeader(code)
		_, _ = io.WriteString(w, body)
		return true
	}
}

func TestOddAnswers(t *testing.T) {
	s := serve(t, true)
	r, pinned := s.registries(RegistryConfig{}), s.push("v1", "")
	long := strings.Repeat(" ", maxDocument+1)
	linked := func(link string) interceptor {
		return func(w http.ResponseWriter, r *http.Request) bool {
			if r.URL.Query().Has("lost") {
				return status(http.StatusNotFound)(w, r)
			}
			w.Header().Set("Link", link)
			return answer(http.StatusOK, "application/json", `{"tags": ["v1"]}`)(w, r)
		}
	}
	for _, c := range []struct {
		suffix      string
		interceptor interceptor
		kind        error
		text        string
	}{
		{":v1", answer(http.StatusOK, types.OCIManifestSchema1, long), ErrUnusable, "more than 8 MiB"},
		{":v1", answer(http.StatusServiceUnavailable, "text/html", long), ErrUnreachable, "503"},
		{":v1", answer(http.StatusOK, "text/html", "<html>"), ErrUnusable, "cannot be read"},
		{":v1", answer(http.StatusOK, types.DockerManifestSchema1Signed, `{"schemaVersion": 1}`), ErrUnusable, "schema 1"},
		{"@" + pinned, answer(http.StatusOK, types.OCIManifestSchema1, "{}"), ErrUnusable, "does not match"},
		{"@sha384:" + strings.Repeat("0", 96), status(http.StatusOK), ErrUnusable, "use sha256"},
		{":^1", answer(http.StatusOK, "application/json", long), ErrUnusable, "more than 8 MiB"},
		{":^1", linked(`<?again>; rel="next"`), ErrUnusable, "the same"},
		{":^1", linked(`<?lost>; rel="next"`), ErrUnusable, "breaks off"},
		{":^2", linked(`<?lost>; rel="prev"`), ErrNotFound, "no version matches"},
	} {
		s.set(on("/fn/", c.interceptor))
		wantError(t, failure(t, r, s.request(c.suffix)), c.kind, c.text)
	}

	// A HEAD without a digest still shows that a tag is there.
	s.set(on("/manifests/", answer(http.StatusOK, types.OCIManifestSchema1, "{}")))
	if got, err := lookUp(t.Context(), r, s.request(":1.x")); err != nil || got.Tag != "1.x" {
		t.Errorf("got %q, %v", got.Tag, err)
	}
}

func TestRegistryFaults(t *testing.T) {
	s := serve(t, true)
	r, req := s.registries(RegistryConfig{}), s.request(":v1")
	for code, kind := range map[int]error{403: ErrDenied, 429: ErrUnreachable, 500: ErrUnreachable, 503: ErrUnreachable, 400: ErrUnusable} {
		for _, part := range []string{"/v2/", "/manifests/"} {
			s.set(on(part, status(code)))
			before := s.count(part)
			wantError(t, failure(t, r, req), kind, strconv.Itoa(code))
			if n := s.count(part) - before; n != 1 {
				t.Errorf("%d requests for the status %d", n, code)
			}
		}
	}
	// A proxy that has lost its registry says nothing of the image.
	s.set(status(http.StatusNotFound))
	wantError(t, failure(t, r, req), ErrUnusable, "404")

	s.set(func(w http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path != "/token" {
			return tokenAuth(s.URL)(w, r)
		}
		_, _ = io.WriteString(w, `{"refresh_token": "`+password+`"}`)
		return true
	})
	wantError(t, failure(t, r, req), ErrUnusable, "no token")

	s.set(hang(nil))
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err := lookUp(ctx, r, req)
	wantError(t, err, ErrUnreachable, "no answer in time")

	s.Close()
	wantError(t, failure(t, r, req), ErrUnreachable, "refused")
	r = s.registries(RegistryConfig{})
	r.transport.base.DialContext = func(context.Context, string, string) (net.Conn, error) {
		return nil, &net.DNSError{Err: "no such host", IsNotFound: true}
	}
	wantError(t, failure(t, r, req), ErrUnreachable, "no such host")
}
