package blob

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/testkit"
	"github.com/fnfleet/fnfleet/internal/testkit/blobkit"
)

func random(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size)}).Read(data)
	return data
}

func open(t *testing.T, location string, getenv func(string) string) *Store {
	t.Helper()
	s := testkit.Must(Open(location, "default", getenv))
	t.Cleanup(s.Close)
	return s
}

func put(t *testing.T, s *Store, data []byte) (*Ref, error) {
	t.Helper()
	w, err := s.Create(t.Context(), s.NewID(NoOwner))
	if err != nil {
		return nil, err
	}
	defer w.Close()
	for part := range slices.Chunk(data, 50_000) {
		if _, err := w.Write(part); err != nil {
			return nil, err
		}
	}
	return w.Commit()
}

func get(t *testing.T, s *Store, ref *Ref, offset int64) ([]byte, error) {
	t.Helper()
	r := testkit.Must(s.Reader(t.Context(), testkit.Must(Decode(ref.Encode()))))
	defer func() { _ = r.Close() }()
	testkit.Must(r.Seek(offset, io.SeekStart))
	return io.ReadAll(r)
}

func wantReason(t *testing.T, err error, reason problem.Reason) {
	t.Helper()
	if !errors.Is(err, reason) {
		t.Errorf("got %v, want the reason %s", err, reason)
	}
}

func TestEachKindOfStore(t *testing.T) {
	for kind, start := range blobkit.Kinds {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			place := start(t)
			s := open(t, place.URL, place.Getenv)
			testkit.Check(t, s.Check(t.Context()))
			t.Run("what is unfinished is listed and removed", func(t *testing.T) { removesUploads(t, s, place) })
			t.Run("any size is read from any offset", func(t *testing.T) { roundTrips(t, s, place) })
			t.Run("damage is an error, and never other bytes", func(t *testing.T) { noticesDamage(t, s, place) })
			if kind == "folder" {
				t.Run("a folder that is not there is away", func(t *testing.T) { outlastsAMissingFolder(t, s, place) })
			} else {
				t.Run("a server that fails is left alone until it is back", func(t *testing.T) { outlastsAFailingServer(t, place) })
				t.Run("a web identity is traded for credentials", func(t *testing.T) { usesWebIdentity(t, place) })
			}
		})
	}
}

func removesUploads(t *testing.T, s *Store, place *blobkit.Place) { //nolint:thelper // it is a test
	whole, brokenID := testkit.Must(put(t, s, random(100))), s.NewID(NoOwner)
	broken := testkit.Must(s.Create(t.Context(), brokenID))
	testkit.Must(broken.Write(random(partSize + 2*chunkSize)))
	broken.Close()
	place.Write("notes.txt", []byte("someone else's"))
	var listed []string
	for id, err := range s.List(t.Context()) {
		listed = append(listed, testkit.Must(id, err))
	}
	if len(listed) != 2 || !slices.Contains(listed, whole.ID) || !slices.Contains(listed, brokenID) {
		t.Errorf("listed %v, want %s and %s", listed, whole.ID, brokenID)
	}
	for _, id := range slices.Repeat(listed, 2) {
		testkit.Check(t, s.Remove(t.Context(), id))
	}
	if finished, unfinished := place.Names(); !slices.Equal(finished, []string{"notes.txt"}) || unfinished != nil {
		t.Errorf("the store has %v and %v", finished, unfinished)
	}
	_, err := get(t, s, whole, 0)
	wantReason(t, err, fnfleetv1.ReasonBlobDamaged)
}

func roundTrips(t *testing.T, s *Store, place *blobkit.Place) { //nolint:thelper // it is a test
	for _, size := range []int{1, chunkSize - 1, chunkSize, chunkSize + 1, partSize, 2*partSize + 7} {
		data := random(size)
		ref := testkit.Must(put(t, s, data))
		for _, offset := range []int{0, size / 2, size - 1, size} {
			if got, err := get(t, s, ref, int64(offset)); err != nil || !bytes.Equal(got, data[offset:]) {
				t.Errorf("%d bytes from %d: got %d, and %v", size, offset, len(got), err)
			}
		}
		if size > 32 && bytes.Contains(place.Read(ref.ID), data[:32]) {
			t.Errorf("%d bytes are stored unsealed", size)
		}
	}
}

func noticesDamage(t *testing.T, s *Store, place *blobkit.Place) { //nolint:thelper // it is a test
	data := random(4*chunkSize + 100)
	ref := testkit.Must(put(t, s, data))
	stored, twin := place.Read(ref.ID), place.Read(testkit.Must(put(t, s, data)).ID)
	chunk := func(of []byte, i int) []byte { return of[i*sealedSize : min(len(of), (i+1)*sealedSize)] }
	changed := slices.Clone(stored)
	changed[2*sealedSize+5] ^= 1
	// Each of these spoils the chunk at index 2.
	for name, damaged := range map[string][]byte{
		"changed":              changed,
		"cut between chunks":   stored[:2*sealedSize],
		"cut within a chunk":   stored[:2*sealedSize+9],
		"cut before the range": stored[:sealedSize],
		"reordered":            slices.Concat(stored[:2*sealedSize], chunk(stored, 3), chunk(stored, 2), chunk(stored, 4)),
		"less a chunk":         slices.Concat(stored[:2*sealedSize], stored[3*sealedSize:]),
		"spliced":              slices.Concat(stored[:2*sealedSize], chunk(twin, 2), stored[3*sealedSize:]),
		"swapped":              twin,
	} {
		place.Write(ref.ID, damaged)
		for _, offset := range []int64{0, 2*chunkSize + 1} {
			if got, err := get(t, s, ref, offset); !errors.Is(err, problem.Reason(fnfleetv1.ReasonBlobDamaged)) || !bytes.HasPrefix(data[offset:], got) {
				t.Errorf("%s, from %d: got %d bytes, and %v", name, offset, len(got), err)
			}
		}
	}
}

func outlastsAMissingFolder(t *testing.T, s *Store, place *blobkit.Place) { //nolint:thelper // it is a test
	ref := testkit.Must(put(t, s, random(10)))
	testkit.Check(t, os.Rename(place.Dir, place.Dir+".away"))
	_, err := get(t, s, ref, 0)
	wantReason(t, err, fnfleetv1.ReasonBlobStoreUnavailable)
	_, err = put(t, s, random(10))
	wantReason(t, err, fnfleetv1.ReasonBlobStoreUnavailable)
	wantReason(t, s.Remove(t.Context(), ref.ID), fnfleetv1.ReasonBlobStoreUnavailable)
	testkit.Check(t, os.Rename(place.Dir+".away", place.Dir))
	awaitRecovery(t, s, ref)
	wantReason(t, s.explain(&os.PathError{Op: "write", Err: syscall.ENOSPC}), fnfleetv1.ReasonBlobStoreFull)
}

func awaitRecovery(t *testing.T, s *Store, ref *Ref) {
	t.Helper()
	testkit.Eventually(t, "the store is used again", func() bool {
		_, unread := get(t, s, ref, 0)
		_, unwritten := put(t, s, random(10))
		return unread == nil && unwritten == nil
	})
}

func outlastsAFailingServer(t *testing.T, place *blobkit.Place) { //nolint:thelper // it is a test
	var (
		mode  atomic.Value
		proxy = httputil.NewSingleHostReverseProxy(testkit.Must(url.Parse(place.Endpoint)))
	)
	proxy.ModifyResponse = func(resp *http.Response) error {
		if mode.Load() == "hangs up" {
			resp.Body = struct {
				io.Reader
				io.Closer
			}{io.LimitReader(resp.Body, 3*sealedSize/2), resp.Body}
		}
		return nil
	}
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case mode.Load() == "full" && r.Method == http.MethodPut:
			_, _ = io.Copy(io.Discard, r.Body)
			w.WriteHeader(http.StatusInsufficientStorage)
		case mode.Load() == "away":
			w.WriteHeader(http.StatusServiceUnavailable)
		default:
			proxy.ServeHTTP(w, r)
		}
	}))
	defer front.Close()
	s, data := open(t, strings.Replace(place.URL, place.Endpoint, front.URL, 1), place.Getenv), random(5*chunkSize)
	ref := testkit.Must(put(t, s, data))

	for _, trouble := range []string{"hangs up", "full"} {
		mode.Store(trouble)
		if got, err := get(t, s, ref, 0); err != nil || !bytes.Equal(got, data) {
			t.Errorf("a server that is %q gave %d bytes, and %v", trouble, len(got), err)
		}
	}
	_, err := put(t, s, data)
	wantReason(t, err, fnfleetv1.ReasonBlobStoreFull)
	wantReason(t, s.WriteFault(), fnfleetv1.ReasonBlobStoreFull)
	mode.Store("away")
	_, err = get(t, s, ref, 0)
	wantReason(t, err, fnfleetv1.ReasonBlobStoreUnavailable)
	wantReason(t, s.fault(&s.readFault), fnfleetv1.ReasonBlobStoreUnavailable)
	mode.Store("well")
	awaitRecovery(t, s, ref)
}

func usesWebIdentity(t *testing.T, place *blobkit.Place) { //nolint:thelper // it is a test
	sts := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.FormValue("WebIdentityToken") != "the-token" || r.FormValue("RoleArn") != "the-role" {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		_, _ = fmt.Fprintf(w, `<AssumeRoleWithWebIdentityResponse xmlns="https://sts.amazonaws.com/doc/2011-06-15/"><AssumeRoleWithWebIdentityResult><Credentials>
<AccessKeyId>%s</AccessKeyId><SecretAccessKey>%s</SecretAccessKey><Expiration>2200-01-01T00:00:00Z</Expiration>
</Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>`, blobkit.AccessKey, blobkit.SecretKey)
	}))
	defer sts.Close()
	token := filepath.Join(t.TempDir(), "token")
	env := &blobkit.Place{Env: []string{"AWS_WEB_IDENTITY_TOKEN_FILE=" + token, "AWS_ROLE_ARN=the-role", "AWS_ENDPOINT_URL_STS=" + sts.URL}}
	wantReason(t, open(t, place.URL, env.Getenv).Check(t.Context()), fnfleetv1.ReasonBlobStoreUnavailable)
	testkit.Check(t, os.WriteFile(token, []byte("the-token"), 0o600))
	testkit.Check(t, open(t, place.URL, env.Getenv).Check(t.Context()))
}

// Open touches no store, so these name none that exists.
func TestAStoreIsNamedByItsURL(t *testing.T) {
	env := &blobkit.Place{Env: []string{"AWS_ACCESS_KEY_ID=id", "AWS_SECRET_ACCESS_KEY=hunter2", "AWS_ENDPOINT_URL=http://127.0.0.1:1"}}
	for location, want := range map[string]string{
		"file:///a/b/": "file:///a/b", " file://localhost/a//b\n": "file:///a/b", "file:///a%20b": "file:///a b", //nolint:gocritic // as pasted
		"s3://bucket": "s3://bucket", "s3://bucket/a/b/?region=here": "s3://bucket/a/b",
	} {
		if got := open(t, location, env.Getenv).Name(); got != want {
			t.Errorf("%q is named %q, want %q", location, got, want)
		}
	}
	for location, says := range map[string]string{
		"/a/b": "file:///PATH", "file://a/b": "three slashes", "file:a": "file:///PATH", "gs://bucket": "s3://", "s3://id:hunter2@bucket": "AWS_ACCESS_KEY_ID",
		"s3://host:9000/bucket": "?endpoint=", "s3://bucket?secret=hunter2": "only endpoint", "s3://bucket?endpoint=host:9000": "https://HOST",
	} {
		if _, err := Open(location, "default", env.Getenv); err == nil || !strings.Contains(err.Error(), says) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v, which should say %q", location, err, says)
		}
	}
	_, err := Open("s3://bucket?endpoint=http://127.0.0.1:1", "default", new(blobkit.Place).Getenv)
	wantReason(t, err, problem.InvalidArgument)

	here, there := open(t, "file:///here", nil), open(t, "file:///there", nil)
	for _, s := range []*Store{here, nil} {
		_, err := s.Reader(t.Context(), &Ref{ID: there.NewID(NoOwner), Store: there.Name()})
		wantReason(t, err, fnfleetv1.ReasonBlobStoreUnavailable)
	}
}
