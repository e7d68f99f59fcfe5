// Package bundle is the form in which a function's code travels: a gzipped tar of folders, files and symbolic
// links. It is sorted and keeps no times, owners or modes but a file's executable bit, so equal content gives
// equal bytes.
//
// The agent links this package, so it imports the standard library only.
package bundle

import (
	"errors"
	"io"
	"io/fs"
)

// Lone is the name of the only entry of a bundle that stands for a single nameless file.
const Lone = ".fnfleet-lone"

const (
	// MaxSize bounds a bundle's bytes.
	MaxSize = 128 << 20
	// MaxUnpacked bounds the sum of its files' sizes.
	MaxUnpacked = 512 << 20
	// MaxEntries bounds the number of its folders, files and links.
	MaxEntries = 200_000
	// MaxName bounds the bytes of an entry's name, and of a link's target.
	MaxName = 1024
)

var (
	// ErrTooLarge is wrapped by the error for content that passes [MaxSize], [MaxUnpacked] or [MaxEntries].
	ErrTooLarge = errors.New("the code is too large")
	// ErrOutside is wrapped by the error for a name or a link that leaves the bundle.
	ErrOutside = errors.New("reaches outside its folder")
)

// Entry is a folder, a file or a symbolic link.
type Entry struct {
	// Name is a clean relative path with slashes.
	Name string
	// Mode gives the kind. A file with any of the executable bits is executable.
	Mode fs.FileMode
	// Target is a link's.
	Target string
	// Size and Open are a file's.
	Size int64
	Open func() (io.ReadCloser, error)
}

// permissions are all that a bundle keeps of a mode.
func (e Entry) permissions() fs.FileMode {
	if e.Mode.IsRegular() && e.Mode&0o111 == 0 {
		return 0o644
	}
	return 0o755
}

func (e Entry) isLink() bool { return e.Mode&fs.ModeSymlink != 0 }
