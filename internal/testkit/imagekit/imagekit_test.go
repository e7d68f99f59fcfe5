package imagekit

import (
	"io"
	"log"
	"net/http/httptest"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/validate"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

func TestPushIsReproducible(t *testing.T) {
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	t.Setenv("REGISTRY", server.Listener.Addr().String())

	spec := Spec{Bare: true, Files: map[string]string{"/a/b": "1", "/a/c": "2", "/d": "3"}, Programs: map[string]string{"/sh": "/bin/sh"}}
	pinned := Push(t, Registry(t)+"/kit:one", spec)
	if again := Push(t, Registry(t)+"/kit:two", spec); again != pinned {
		t.Errorf("got %s and then %s", pinned, again)
	}
	testkit.Check(t, validate.Image(testkit.Must(remote.Image(testkit.Must(name.NewDigest(pinned))))))
}
