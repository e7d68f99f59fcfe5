package source_test

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"cmp"
	"compress/gzip"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/code/bundle"
	"github.com/fnfleet/fnfleet/internal/code/source"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// member is an entry of an archive. The content of a link is its target.
type member struct {
	name, content string
	mode          fs.FileMode
	// kind is a tar's type, and claims a size other than the content's.
	kind   byte
	claims int64
}

func zipOf(members ...member) []byte {
	var data bytes.Buffer
	archive := zip.NewWriter(&data)
	for _, m := range members {
		header := &zip.FileHeader{Name: m.name, UncompressedSize64: uint64(m.claims), CompressedSize64: uint64(len(m.content))}
		if m.mode != 0 {
			header.SetMode(m.mode)
		}
		create := archive.CreateHeader
		if m.claims > 0 {
			create = archive.CreateRaw
		}
		_, _ = testkit.Must(create(header)).Write([]byte(m.content))
	}
	_ = archive.Close()
	return data.Bytes()
}

func tarOf(members ...member) []byte {
	var data bytes.Buffer
	archive := tar.NewWriter(&data)
	for _, m := range members {
		header := &tar.Header{Name: m.name, Typeflag: m.kind, Mode: int64(m.mode), Size: cmp.Or(m.claims, int64(len(m.content)))}
		switch m.kind {
		case tar.TypeLink, tar.TypeSymlink:
			header.Linkname, header.Size = m.content, 0
		case tar.TypeXGlobalHeader:
			header.PAXRecords = map[string]string{"comment": "a commit"}
		}
		_ = archive.WriteHeader(header)
		_, _ = archive.Write([]byte(m.content))
	}
	_ = archive.Close()
	return data.Bytes()
}

func gzipped(data []byte) []byte {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write(data)
	_ = w.Close()
	return out.Bytes()
}

func literal(data []byte) v1alpha1.Source {
	return v1alpha1.Source{Archive: &v1alpha1.ArchiveSource{Data: base64.StdEncoding.EncodeToString(data)}}
}

func TestArchivesAsPeopleMakeThem(t *testing.T) {
	a, b := member{name: "a", content: "1"}, member{name: "lib/b", content: "2"}
	in := func(dir string, m member) member { m.name = dir + m.name; return m }
	want := testkit.Must(get(t, v1alpha1.Source{Inline: files{"a": "1", "lib/b": "2"}}, source.Options{}))
	for name, data := range map[string][]byte{
		"zip":        zipOf(b, member{name: "lib/"}, a),
		"Finder":     zipOf(in("f/", a), in("f/", b), member{name: "f/.DS_Store"}, member{name: "__MACOSX/"}, member{name: "__MACOSX/f/._a"}),
		"PowerShell": zipOf(member{name: `f\`}, in(`f\`, a), member{name: `f\lib\b`, content: "2"}),
		"tar of .":   tarOf(member{name: "./"}, in("./", a), in("./", b)),
		"macOS tar":  gzipped(tarOf(member{name: "._f"}, member{name: "f/"}, in("f/", a), member{name: "f/._a"}, in("f/", b))),
		"GitHub":     gzipped(tarOf(member{name: "pax_global_header", kind: tar.TypeXGlobalHeader}, in("f-main/", a), in("f-main/", b))),
		"added to":   tarOf(member{name: "a", content: "old"}, b, a),
	} {
		if got, err := source.Repack("", data, false, source.Options{Unwrap: true}); !bytes.Equal(got, want) {
			t.Errorf("%s gives another bundle: %v", name, err)
		}
	}
	wantFiles(t, literal(zipOf(b)), source.Options{}, files{"lib/b": "2"})
	wantFiles(t, literal(zipOf(a)), source.Options{Unwrap: true}, files{"a": "1"})
}

func TestArchivesKeepLinksAndTheExecutableBit(t *testing.T) {
	run := member{name: "run", content: "x", mode: 0o4755}
	wantFiles(t, literal(zipOf(run, member{name: "bin/l", content: "../run", mode: fs.ModeSymlink})), source.Options{},
		files{"run": "*x", "bin/l": "-> ../run"})
	wantFiles(t, literal(tarOf(run, member{name: "l", content: "run", kind: tar.TypeSymlink}, member{name: "h", content: "./run", kind: tar.TypeLink})),
		source.Options{}, files{"run": "*x", "l": "-> run", "h": "*x"})
}

func TestWhatIsNoArchiveIsAFile(t *testing.T) {
	for _, data := range [][]byte{[]byte("hi"), gzipped([]byte("hi")), make([]byte, 2048)} {
		wantFiles(t, literal(data), source.Options{}, files{bundle.Lone: string(data)})
	}
}

func TestBadArchives(t *testing.T) {
	whole := zipOf(member{name: "a", content: "1"})
	for name, tc := range map[string]struct {
		data []byte
		want string
	}{
		"dots":               {zipOf(member{name: "../a"}), `"../a" reaches outside`},
		"backslashes":        {zipOf(member{name: `f\..\..\a`}), "outside"},
		"drive":              {zipOf(member{name: `C:\a`}), "outside"},
		"absolute":           {tarOf(member{name: "/a"}), `"/a" reaches outside`},
		"link":               {tarOf(member{name: "f/a"}, member{name: "f/l", content: "../x", kind: tar.TypeSymlink}), "outside"},
		"through a link":     {zipOf(member{name: "l", content: "..", mode: fs.ModeSymlink}, member{name: "l/a"}), "not a folder"},
		"hard link":          {tarOf(member{name: "h", content: "../a", kind: tar.TypeLink}), "not in the archive"},
		"pipe":               {tarOf(member{name: "a"}, member{name: "p", kind: tar.TypeFifo}), "neither"},
		"oversized":          {make([]byte, bundle.MaxSize+1), "over 128 MiB"},
		"zip unpacks large":  {zipOf(member{name: "a", claims: 300 << 20}, member{name: "b", claims: 300 << 20}), "over 512 MiB"},
		"tar unpacks large":  {gzipped(tarOf(member{name: "a", claims: 1 << 40})), "over 512 MiB"},
		"more than it says":  {zipOf(member{name: "a", content: "12", claims: 1}), "not a valid zip"},
		"zip cut short":      {whole[:len(whole)-9], "cut short"},
		"tar cut short":      {tarOf(member{name: "a", claims: 9}), "cut short"},
		"empty":              {zipOf(), "no files"},
		"a page named a zip": {[]byte("<html>"), "keepArchive"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := source.Repack("dist/f.zip", tc.data, false, source.Options{Unwrap: true})
			wantError(t, err, invalid, tc.want)
		})
	}
}

func TestArchiveURL(t *testing.T) {
	data := gzipped(tarOf(member{name: "a", content: "1"}))
	sum := fmt.Sprintf("%x", sha256.Sum256(data))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/f.tgz":
			w.Header().Set("Content-Encoding", "gzip")
			_, _ = w.Write(data)
		case "/large":
			w.Header().Set("Content-Length", fmt.Sprint(bundle.MaxSize+1))
		case "/private":
			w.WriteHeader(http.StatusForbidden)
		case "/busy":
			w.WriteHeader(http.StatusServiceUnavailable)
		case "/cut":
			panic(http.ErrAbortHandler)
		default:
			http.NotFound(w, r)
		}
	}))
	defer server.Close()
	at := func(path, sum string) v1alpha1.Source {
		url := strings.Replace(server.URL, "//", "//"+hidden+":"+hidden+"@", 1) + path + "?signature=" + hidden
		return v1alpha1.Source{Archive: &v1alpha1.ArchiveSource{URL: url, SHA256: sum}}
	}
	o := source.Options{}
	wantFiles(t, at("/f.tgz", strings.ToUpper(sum)), o, files{"a": "1"})
	kept := at("/f.tgz", sum)
	kept.KeepArchive = true
	wantFiles(t, kept, o, files{"f.tgz": string(data)})

	wantFailure(t, at("/f.tgz", strings.Repeat("0", 64)), o, invalid, sum, "archive.sha256")
	wantFailure(t, at("/large", sum), o, invalid, "128 MiB")
	wantFailure(t, at("/gone", sum), o, notFound, server.URL+"/gone")
	wantFailure(t, at("/private", sum), o, denied, "403")
	wantFailure(t, at("/busy", sum), o, unavailable, "503")
	wantFailure(t, at("/cut", sum), o, unavailable, "/cut")
}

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
