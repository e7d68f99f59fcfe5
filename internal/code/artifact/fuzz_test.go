package artifact

import (
	"errors"
	"path"
	"strings"
	"testing"
)

func FuzzReference(f *testing.F) {
	for _, place := range []string{"dir:", "redis:", "ghcr.io/team/fnfleet-a@", "docker.io/fn@", "Localhost:5000/a/../b@", "dir@"} {
		f.Add(place + digestOf(nil).String())
	}
	f.Fuzz(func(t *testing.T, text string) {
		ref, err := parse(text)
		if err != nil {
			if !errors.Is(err, ErrMalformed) || len(err.Error()) > 2500 {
				t.Fatalf("got error %q, want a short one about a malformed reference", err)
			}
			return
		}
		if again, err := parse(ref.String()); err != nil || again != ref {
			t.Fatalf("%s reads back as %s, %v", ref, again, err)
		}
		if path.Clean(ref.place) != ref.place || path.Dir(blob(ref.digest)) != blobsDir || InFolder(text) != strings.HasPrefix(text, "dir:sha256:") {
			t.Fatalf("%s leads elsewhere", ref)
		}
	})
}
