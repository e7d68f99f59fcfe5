package bundle_test

import (
	"archive/tar"
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/fnfleet/fnfleet/internal/code/bundle"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

func FuzzBytes(f *testing.F) {
	f.Add(testkit.Must(bundle.Write(nil)))
	f.Add(forge(tar.Header{Name: "a", Typeflag: tar.TypeDir}, tar.Header{Name: "a/b", Typeflag: tar.TypeSymlink, Linkname: ".."}, tar.Header{Name: "c"}))
	f.Add(forge(tar.Header{Name: bundle.Lone, Size: 1}))
	f.Fuzz(staysInside)
}

// FuzzEntries reaches what checksums keep from FuzzBytes. A line is FILE, FOLDER/ or LINK>TARGET.
func FuzzEntries(f *testing.F) {
	for _, lines := range []string{"a/\na/b\nc>a/b", "a/\na/up>..\nout>a/up/..", "a>b\nb>a", "a>.\na/b", "../a", "a>/etc", "a>b/../..\nb>.", bundle.Lone} {
		f.Add(lines)
	}
	f.Fuzz(func(t *testing.T, lines string) {
		var headers []tar.Header
		for line := range strings.SplitSeq(lines, "\n") {
			header := tar.Header{Name: line}
			if name, target, isLink := strings.Cut(line, ">"); isLink {
				header = tar.Header{Name: name, Typeflag: tar.TypeSymlink, Linkname: target}
			} else if name, isFolder := strings.CutSuffix(line, "/"); isFolder {
				header = tar.Header{Name: name, Typeflag: tar.TypeDir}
			}
			headers = append(headers, header)
		}
		staysInside(t, forge(headers...))
	})
}

// staysInside checks that a bundle unpacks to its names and nothing else, or to nothing, and that no link leads out.
func staysInside(t *testing.T, data []byte) {
	t.Helper()
	outside := testkit.Must(filepath.EvalSymlinks(t.TempDir()))
	dest := filepath.Join(outside, "code")
	names, refused := bundle.Names(data)
	err := bundle.Unpack(data, dest)
	if refused != nil && err == nil {
		t.Fatalf("it unpacks, although %v", refused)
	}

	var want, got []string
	if err == nil {
		want = []string{dest}
		for _, name := range slices.DeleteFunc(names, func(name string) bool { return name == bundle.Lone }) {
			want = append(want, filepath.Join(dest, name))
		}
	}
	testkit.Check(t, filepath.WalkDir(outside, func(path string, _ fs.DirEntry, err error) error {
		if path == outside {
			return err
		}
		got = append(got, path)
		target, dangling := filepath.EvalSymlinks(path)
		if dangling == nil && !strings.HasPrefix(target+"/", dest+"/") {
			t.Errorf("%s leads to %s", path, target)
		}
		if content, unreadable := os.ReadFile(path); unreadable == nil && path != dest {
			if read, err := bundle.ReadFile(data, path[len(dest)+1:]); err != nil || !bytes.Equal(read, content) {
				t.Errorf("%s holds %q, and ReadFile gives %q, %v", path, content, read, err)
			}
		}
		return err
	}))
	if slices.Sort(want); !slices.Equal(slices.Sorted(slices.Values(got)), want) {
		t.Fatalf("with the error %v it made %q, want %q", err, got, want)
	}
}
