package source_test

import (
	"archive/tar"
	"bytes"
	"io/fs"
	"testing"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/code/bundle"
	"github.com/fnfleet/fnfleet/internal/code/source"
)

// Whatever Repack takes is a bundle that keeps every rule, and that it leaves as it is.
func FuzzRepack(f *testing.F) {
	linked := tarOf(member{name: "./top/a", content: "#!"}, member{name: "top/b", content: "top/a", kind: tar.TypeLink}, member{name: "top/c", content: "a", kind: tar.TypeSymlink})
	for _, data := range [][]byte{
		linked, gzipped(linked), tarOf(member{name: "../a"}), []byte("a lone file"),
		zipOf(member{name: `top\a`, content: "a"}, member{name: "top/b", content: "../top/a", mode: fs.ModeSymlink}, member{name: "__MACOSX/a"}),
		zipOf(member{name: "a", content: "a", claims: 1 << 40}),
	} {
		f.Add(data, true)
	}
	f.Fuzz(func(t *testing.T, data []byte, unwrap bool) {
		packed, err := source.Repack("code", data, false, source.Options{Unwrap: unwrap})
		if err != nil {
			wantError(t, err, fnfleetv1.ReasonSourceInvalid)
			return
		}
		if _, err := bundle.Names(packed); err != nil {
			t.Fatal(err)
		}
		if again, err := source.Repack("code", packed, false, source.Options{}); err != nil || !bytes.Equal(again, packed) {
			t.Fatalf("the bundle changes when it is packed again: %v", err)
		}
	})
}
