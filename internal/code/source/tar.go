package source

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"path"
	"sync"

	"github.com/fnfleet/fnfleet/internal/code/bundle"
)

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
	room := int64(bundle.MaxUnpacked)
	archive := tar.NewReader(tarStream(data))
	for i := 0; ; i++ {
		header, err := archive.Next()
		switch {
		case errors.Is(err, io.EOF):
			return entries, nil
		case err != nil:
			return nil, damaged(err)
		case i == bundle.MaxEntries:
			return nil, fmt.Errorf("%w: it has over %d entries; leave out what the function does not need", bundle.ErrTooLarge, bundle.MaxEntries)
		case header.Size > room:
			return nil, fmt.Errorf("%w: with %.200q it unpacks to over %d MiB; leave out what the function does not need", bundle.ErrTooLarge, header.Name, bundle.MaxUnpacked>>20)
		case max(len(header.Name), len(header.Linkname)) > bundle.MaxName:
			return nil, fmt.Errorf("the name or target of %.60q is longer than %d bytes; shorten it", header.Name, bundle.MaxName)
		}
		room -= max(header.Size, 0)

		e := bundle.Entry{Name: header.Name, Mode: header.FileInfo().Mode()}
		switch header.Typeflag {
		case tar.TypeXGlobalHeader:
			continue
		case tar.TypeSymlink:
			e.Target = header.Linkname
		case tar.TypeLink:
			var ok bool
			if e, ok = files[path.Clean(header.Linkname)]; !ok {
				return nil, fmt.Errorf("%q is a hard link to %q, which is not in the archive; put a copy in its place", header.Name, header.Linkname)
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

// tarContents returns the content that follows each header. The sizes have been checked.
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
