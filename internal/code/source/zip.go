package source

import (
	"archive/zip"
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"regexp"
	"strings"

	"github.com/fnfleet/fnfleet/internal/code/bundle"
)

// zipEncrypted is a bit of an entry's flags.
const zipEncrypted = 1

var driveLetter = regexp.MustCompile(`^[A-Za-z]:/`)

// isZip knows the starts of an archive with entries and of an empty one.
func isZip(data []byte) bool {
	return bytes.HasPrefix(data, []byte("PK\x03\x04")) || bytes.HasPrefix(data, []byte("PK\x05\x06"))
}

// zipEntries inflates no file. Sizes are as declared, and the reader fails a file that outgrows its own.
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
			return nil, fmt.Errorf("%q %w; give it a relative name", e.Name, bundle.ErrOutside)
		case e.Mode.IsDir() || strings.HasSuffix(e.Name, "/"):
			e.Mode = fs.ModeDir
		case file.Flags&zipEncrypted != 0:
			return nil, fmt.Errorf("%q is encrypted; make the archive without a password", e.Name)
		case file.Method != zip.Store && file.Method != zip.Deflate:
			return nil, fmt.Errorf("%q is compressed by method %d; make the archive with Deflate, as zip does", e.Name, file.Method)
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

// readTarget reads a link that is stored as a file. It reads enough for a target that is too long to be refused.
func readTarget(open func() (io.ReadCloser, error)) (string, error) {
	content, err := open()
	if err != nil {
		return "", err
	}
	defer func() { _ = content.Close() }()
	target, err := io.ReadAll(io.LimitReader(content, bundle.MaxName+1))
	return string(target), err
}
