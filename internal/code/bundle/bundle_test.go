package bundle_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/fnfleet/fnfleet/internal/code/bundle"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// folder makes files. A content of "-> X" is a link to X, and a name that ends with a slash is a folder.
func folder(tb testing.TB, files map[string]string) string {
	tb.Helper()
	dir := tb.TempDir()
	for name, content := range files {
		testkit.Check(tb, os.MkdirAll(filepath.Dir(dir+"/"+name), 0o700))
		if target, ok := strings.CutPrefix(content, "-> "); ok {
			testkit.Check(tb, os.Symlink(strings.ReplaceAll(target, "$TOP", dir), filepath.Join(dir, name)))
		} else if !strings.HasSuffix(name, "/") {
			testkit.Check(tb, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
		}
	}
	return dir
}

// forge makes what Write would refuse to. It ends at a file that has a size.
func forge(headers ...tar.Header) []byte {
	var data bytes.Buffer
	zipped := gzip.NewWriter(&data)
	archive := tar.NewWriter(zipped)
	for _, header := range headers {
		_ = archive.WriteHeader(&header)
	}
	_ = archive.Close()
	_ = zipped.Close()
	return data.Bytes()
}

func TestLinksAreFollowedInBoundedTime(t *testing.T) {
	var entries []bundle.Entry
	for i := range 45 {
		entries = append(entries, bundle.Entry{Name: fmt.Sprint(i), Mode: fs.ModeSymlink, Target: fmt.Sprint(min(i-1, 38)) + strings.Repeat("/a", 500)})
	}
	if _, err := bundle.Write(entries); !errors.Is(err, bundle.ErrTooLarge) {
		t.Errorf("got error %v, want one of size", err)
	}
}

func TestEqualContentGivesEqualBytes(t *testing.T) {
	files := map[string]string{"handler.js": "a", "lib/util.js": "b", "lib-old/x": "", "link": "-> lib"}
	first, second := folder(t, files), folder(t, files)
	file := filepath.Join(second, "handler.js")
	testkit.Check(t, os.Chtimes(file, time.Unix(1e9, 0), time.Unix(1e9, 0)))
	testkit.Check(t, os.Chmod(file, 0o666))
	testkit.Check(t, syscall.Mkfifo(filepath.Join(second, "pipe"), 0o600))
	want := testkit.Must(bundle.Pack(first, nil))
	if !bytes.Equal(testkit.Must(bundle.Pack(second, nil)), want) {
		t.Error("a time, a mode or a pipe changed the bundle")
	}
	testkit.Check(t, os.Chmod(file, 0o700))
	if bytes.Equal(testkit.Must(bundle.Pack(second, nil)), want) {
		t.Error("the executable bit did not change the bundle")
	}
}

func TestUnpackGivesWhatWasPacked(t *testing.T) {
	long := strings.Repeat("deep/", 60) + "naïve.js"
	dir := folder(t, map[string]string{
		"handler.js": "main", "empty/": "", long: "far", "greet/cli.js": "#!/bin/sh", "skipped/x": "", "greet/skipped": "kept",
		"node_modules/greet":      "-> ../greet",
		"node_modules/.bin/greet": "-> ../greet/cli.js",
		"node_modules/absolute":   "-> $TOP/handler.js",
		"dangling":                "-> nothing",
	})
	testkit.Check(t, os.Chmod(filepath.Join(dir, "greet/cli.js"), 0o700))
	data := testkit.Must(bundle.Pack(dir, func(rel string, dir bool) bool { return dir && filepath.Base(rel) == "skipped" }))
	_, err := bundle.Names(data)
	testkit.Check(t, err)
	dest := filepath.Join(t.TempDir(), "new", "code")
	testkit.Check(t, bundle.Unpack(data, dest))

	for name, want := range map[string]string{
		long: "far", "greet/skipped": "kept", "node_modules/.bin/greet": "#!/bin/sh", "node_modules/absolute": "main", "node_modules/greet/skipped": "kept",
	} {
		if got, err := os.ReadFile(filepath.Join(dest, name)); string(got) != want {
			t.Errorf("unpacked %s is %q, %v", name, got, err)
		}
		if got, err := bundle.ReadFile(data, name); string(got) != want {
			t.Errorf("ReadFile(%s) = %q, %v", name, got, err)
		}
	}
	for _, name := range []string{"skipped/x", "greet", "dangling", "../handler.js", ""} {
		if _, err := bundle.ReadFile(data, name); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("ReadFile(%s): %v", name, err)
		}
	}
	if testkit.Must(os.Stat(filepath.Join(dest, "greet/cli.js"))).Mode()&0o100 == 0 {
		t.Error("the executable bit was lost")
	}
	if !bytes.Equal(testkit.Must(bundle.Pack(dest, nil)), data) {
		t.Error("what was unpacked packs differently")
	}
	if err := bundle.Unpack(data, dest); !errors.Is(err, fs.ErrExist) {
		t.Errorf("unpacking over a folder: %v", err)
	}
}

func TestLoneFileAndEmptyFolder(t *testing.T) {
	data := testkit.Must(bundle.Pack(filepath.Join(folder(t, map[string]string{"hello.js": "hi"}), "hello.js"), nil))
	dest := filepath.Join(t.TempDir(), "user")
	testkit.Check(t, bundle.Unpack(data, dest))
	if got := string(testkit.Must(os.ReadFile(dest))) + string(testkit.Must(bundle.ReadFile(data, bundle.Lone))); got != "hihi" {
		t.Errorf("got %q", got)
	}

	dest = filepath.Join(t.TempDir(), "empty")
	testkit.Check(t, bundle.Unpack(testkit.Must(bundle.Pack(t.TempDir(), nil)), dest))
	if entries, err := os.ReadDir(dest); err != nil || len(entries) > 0 {
		t.Errorf("got %v, %v", entries, err)
	}
}

func TestPackNamesALinkThatLeadsOutside(t *testing.T) {
	for name, files := range map[string]map[string]string{
		"relative":        {"lib/bad": "-> ../../x"},
		"absolute":        {"lib/bad": "-> $TOP/../x"},
		"through another": {"lib/top": "-> ..", "lib/bad": "-> top/../x"},
	} {
		if _, err := bundle.Pack(folder(t, files), nil); !errors.Is(err, bundle.ErrOutside) || !strings.Contains(err.Error(), "lib/bad") {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestPackRefusesWhatIsTooLarge(t *testing.T) {
	dir := folder(t, map[string]string{"model.bin": ""})
	testkit.Check(t, os.Truncate(filepath.Join(dir, "model.bin"), bundle.MaxUnpacked+1))
	if _, err := bundle.Pack(dir, nil); !errors.Is(err, bundle.ErrTooLarge) || !strings.Contains(err.Error(), "model.bin") {
		t.Error(err)
	}
	entries := make([]bundle.Entry, bundle.MaxEntries+1)
	for i := range entries {
		entries[i] = bundle.Entry{Name: fmt.Sprintf("%06d", i), Mode: fs.ModeDir}
	}
	if _, err := bundle.Write(entries); !errors.Is(err, bundle.ErrTooLarge) {
		t.Error(err)
	}
}

func TestBadBundlesAreRefusedAndLeaveNothing(t *testing.T) {
	file := func(name string) tar.Header { return tar.Header{Name: name} }
	link := func(name, target string) tar.Header {
		return tar.Header{Name: name, Typeflag: tar.TypeSymlink, Linkname: target}
	}
	good := forge(file("a"))
	wrongSum := bytes.Clone(good)
	wrongSum[len(wrongSum)-5]++
	for name, tc := range map[string]struct {
		data []byte
		want string
	}{
		"dots":             {forge(file("a"), file("../b")), "outside"},
		"absolute":         {forge(file(filepath.Join(t.TempDir(), "b"))), "outside"},
		"link outside":     {forge(link("a", "..")), "outside"},
		"through a link":   {forge(link("a", ".."), file("a/b")), "not a folder"},
		"circle":           {forge(link("a", "b"), link("b", "a")), "circle"},
		"repeated":         {forge(link("a", "../b"), file("a")), "two entries"},
		"unclean":          {forge(file("./a")), "plain path"},
		"hard link":        {forge(tar.Header{Name: "a", Typeflag: tar.TypeLink, Linkname: "../b"}), "neither"},
		"lone and another": {forge(file(bundle.Lone), file("a")), "only one"},
		"another and lone": {forge(file("a"), file(bundle.Lone)), "only one"},
		"unpacks large":    {forge(tar.Header{Name: "a", Size: bundle.MaxUnpacked + 1}), "512 MiB"},
		"oversized":        {make([]byte, bundle.MaxSize+1), "128 MiB"},
		"cut short":        {good[:len(good)-12], "damaged"},
		"wrong checksum":   {wrongSum, "damaged"},
		"not a bundle":     {[]byte("hello"), "damaged"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			_, listing := bundle.Names(tc.data)
			for _, err := range []error{listing, bundle.Unpack(tc.data, filepath.Join(dir, "code"))} {
				if err == nil || !strings.Contains(err.Error(), tc.want) {
					t.Errorf("got %v, want %q", err, tc.want)
				}
			}
			if left := testkit.Must(os.ReadDir(dir)); len(left) > 0 {
				t.Errorf("left %v", left)
			}
		})
	}
}

func BenchmarkUnpack(b *testing.B) {
	for _, count := range []int{1, 1000} {
		b.Run(fmt.Sprint(count, " files"), func(b *testing.B) {
			files := map[string]string{}
			for i := range count {
				files[fmt.Sprintf("node_modules/p%d/lib/%d.js", i/10, i)] = strings.Repeat(fmt.Sprintln("export const n =", i), 200)
			}
			data, dir, n := testkit.Must(bundle.Pack(folder(b, files), nil)), b.TempDir(), 0
			for b.Loop() {
				n++
				testkit.Check(b, bundle.Unpack(data, filepath.Join(dir, fmt.Sprint(n))))
			}
		})
	}
}
