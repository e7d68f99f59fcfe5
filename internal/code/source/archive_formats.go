package source

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"io/fs"
	"path"
	"regexp"
	"strings"
	"sync"

	"github.com/fnfleet/fnfleet/internal/code/bundle"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

// zipEncrypted is a bit of an entry's flags.
const zipEncrypted = 1

var driveLetter = regexp.MustCompile(`^[A-Za-z]:/`)

// isZip looks for the signature of an archive with entries, or of an empty one.
func isZip(data []byte) bool {
	return bytes.HasPrefix(data, []byte("PK\x03\x04")) || bytes.HasPrefix(data, []byte("PK\x05\x06"))
}

// zipEntries lists an archive without inflating it. The declared sizes can be trusted, as the reader enforces them.
func zipEntries(data []byte) ([]bundle.Entry, error) {
	archive, err := zip.NewReader(bytes.NewReader(data), int64(len(data)))
	if err != nil {
		return nil, damaged(err)
	}
	var entries []bundle.Entry
	for _, file := range archive.File {
		e := bundle.Entry{Name: strings.ReplaceAll(file.Name, `\`, "/"), Mode: file.Mode()}
		switch {
		case driveLetter.MatchString(e.Name):
			return nil, problem.Errorf(errInvalid, "%q %w", e.Name, bundle.ErrOutside).WithFix("give it a relative name")
		case e.Mode.IsDir() || strings.HasSuffix(e.Name, "/"):
			e.Mode = fs.ModeDir
		case file.Flags&zipEncrypted != 0:
			return nil, problem.Errorf(errInvalid, "%q is encrypted", e.Name).WithFix("make the archive without a password")
		case file.Method != zip.Store && file.Method != zip.Deflate:
			return nil, problem.Errorf(errInvalid, "%q is compressed by method %d", e.Name, file.Method).
				WithFix("make the archive with Deflate, as zip does")
		case e.Mode&fs.ModeSymlink != 0:
			if e.Target, err = readTarget(file.Open); err != nil {
				return nil, damaged(err)
			}
		default:
			e.Size, e.Open = file.FileInfo().Size(), file.Open
		}
		entries = append(entries, e)
	}
	return entries, nil
}

// readTarget reads a link that is stored as a file. It reads one byte over the limit, so that a long target is refused.
func readTarget(open func() (io.ReadCloser, error)) (string, error) {
	content, err := open()
	if err != nil {
		return "", err
	}
	defer func() { _ = content.Close() }()
	target, err := io.ReadAll(io.LimitReader(content, bundle.MaxName+1))
	return string(target), err
}

// maxTarTail is how far past a tar's end the gzip checksum is looked for.
const maxTarTail = 1 << 20

func tarStream(data []byte) io.Reader {
	if zipped, err := gzip.NewReader(bytes.NewReader(data)); err == nil {
		return zipped
	}
	return bytes.NewReader(data)
}

// isTar relies on the checksum of the first header.
func isTar(data []byte) bool {
	_, err := tar.NewReader(tarStream(data)).Next()
	return err == nil
}

// tarEntries keeps no content until a file is opened, so an archive that unpacks too large is refused without
// taking the memory.
func tarEntries(data []byte) ([]bundle.Entry, error) {
	contents := sync.OnceValues(func() ([][]byte, error) { return tarContents(data) })
	var entries []bundle.Entry
	files := map[string]bundle.Entry{}
	budget := int64(bundle.MaxUnpacked)
	archive := tar.NewReader(tarStream(data))
	for i := 0; ; i++ {
		header, err := archive.Next()
		switch {
		case errors.Is(err, io.EOF):
			return entries, nil
		case err != nil:
			return nil, damaged(err)
		case i == bundle.MaxEntries:
			return nil, tooLarge("it has over %d entries", bundle.MaxEntries)
		case header.Size > budget:
			return nil, tooLarge("with %.200q it unpacks to over %d MiB", header.Name, bundle.MaxUnpacked>>20)
		case max(len(header.Name), len(header.Linkname)) > bundle.MaxName:
			return nil, problem.Errorf(errInvalid, "the name or target of %.60q is longer than %d bytes", header.Name, bundle.MaxName).
				WithFix("shorten it")
		}
		budget -= max(header.Size, 0)

		e := bundle.Entry{Name: header.Name, Mode: header.FileInfo().Mode()}
		switch header.Typeflag {
		case tar.TypeXGlobalHeader:
			continue
		case tar.TypeSymlink:
			e.Target = header.Linkname
		case tar.TypeLink:
			var ok bool
			if e, ok = files[path.Clean(header.Linkname)]; !ok {
				return nil, problem.Errorf(errInvalid, "%q is a hard link to %q, which is not in the archive", header.Name, header.Linkname).
					WithFix("put a copy in its place")
			}
			e.Name = header.Name
		default:
			e.Size, e.Open = header.Size, func() (io.ReadCloser, error) {
				all, err := contents()
				if err != nil {
					return nil, damaged(err)
				}
				return io.NopCloser(bytes.NewReader(all[i])), nil
			}
		}
		files[path.Clean(e.Name)] = e
		entries = append(entries, e)
	}
}

// tarContents returns the content that follows each header. tarEntries has checked the sizes.
func tarContents(data []byte) (contents [][]byte, err error) {
	stream := tarStream(data)
	for archive := tar.NewReader(stream); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		var content []byte
		if header.FileInfo().Mode().IsRegular() && header.Typeflag != tar.TypeLink {
			content = make([]byte, header.Size)
		}
		if _, err := io.ReadFull(archive, content); err != nil {
			return nil, err
		}
		contents = append(contents, content)
	}
	if _, err := io.CopyN(io.Discard, stream, maxTarTail); errors.Is(err, gzip.ErrChecksum) {
		return nil, err
	}
	return contents, nil
}
