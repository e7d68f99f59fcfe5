// Package bundle packs, checks and unpacks the form in which a function's code travels: a gzipped tar of folders, files
// and symbolic links. It does not know where code comes from or where bundles are stored.
//
// A bundle is sorted and keeps no times, owners or modes but a file's executable bit, so equal content gives equal bytes.
// The agent links this package, so it imports only the standard library, and its errors are plain ones.
package bundle

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"path/filepath"
	"strings"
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
	// Target is where a link points.
	Target string
	// Size and Open are set for a file.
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

const (
	// maxHops is how many links one path may pass through, as on Linux.
	maxHops = 40
	// maxWalk limits the work of following all links to about a second. Each step costs its path's length plus stepCost.
	maxWalk, stepCost = 1 << 28, 16

	fixSize = "leave out what the function does not need"
)

var (
	errLoop         = errors.New("leads in a circle")
	errTooManyLinks = fmt.Errorf("is one too many to follow, so %w", ErrTooLarge)
	errTooMany      = fmt.Errorf("%w: it has over %d files and folders; %s", ErrTooLarge, MaxEntries, fixSize)
	errOversized    = fmt.Errorf("%w: it packs to over %d MiB; %s", ErrTooLarge, MaxSize>>20, fixSize)
)

// tree collects a bundle's entries and checks them, by the same rules for writing and for reading.
type tree struct {
	entries map[string]Entry
	links   []Entry
	size    int64
	walked  int
}

func newTree() *tree { return &tree{entries: map[string]Entry{}} }

// CheckName returns an error unless an entry may have this name.
func CheckName(name string) error {
	switch {
	case len(name) > MaxName:
		return fmt.Errorf("the name %.60q... is longer than %d bytes; shorten it", name, MaxName)
	case name != "" && !filepath.IsLocal(name):
		return fmt.Errorf("%q %w; give it a relative name without \"..\"", name, ErrOutside)
	case name == "." || name != path.Clean(name) || strings.ContainsRune(name, 0):
		return fmt.Errorf("%q is not a plain path; write one such as lib/util.js", name)
	}
	return nil
}

// add checks an entry and records it. Its folder must have been added before.
func (t *tree) add(e Entry) error {
	if err := CheckName(e.Name); err != nil {
		return err
	}
	_, repeated := t.entries[e.Name]
	_, lone := t.entries[Lone]
	parent := path.Dir(e.Name)
	switch {
	case repeated:
		return fmt.Errorf("two entries are named %q; rename one or leave it out", e.Name)
	case parent != "." && !t.entries[parent].Mode.IsDir():
		return fmt.Errorf("%q is inside %q, which is not a folder; rename one or leave it out", e.Name, parent)
	case lone || e.Name == Lone && (len(t.entries) > 0 || !e.Mode.IsRegular()):
		return fmt.Errorf("a nameless file (%s) must be the only one; give it a name", Lone)
	case len(t.entries) == MaxEntries:
		return errTooMany
	case e.isLink():
		if e.Target == "" || len(e.Target) > MaxName || strings.ContainsRune(e.Target, 0) {
			return fmt.Errorf("the link %q has no usable target; leave it out", e.Name)
		}
		t.links = append(t.links, e)
	case e.Mode.IsRegular():
		if e.Size < 0 || e.Size > MaxUnpacked-t.size {
			return fmt.Errorf("%w: with %q it unpacks to over %d MiB; %s", ErrTooLarge, e.Name, MaxUnpacked>>20, fixSize)
		}
		t.size += e.Size
	case !e.Mode.IsDir():
		return fmt.Errorf("%q is neither a file, a folder nor a link; leave it out", e.Name)
	}
	t.entries[e.Name] = e
	return nil
}

// checkLinks needs the whole tree, because where a link leads depends on the links on its way.
func (t *tree) checkLinks() error {
	for _, link := range t.links {
		if _, err := t.resolve(link.Name); err != nil {
			return fmt.Errorf("the link %q to %q %w; put a copy in its place or leave it out", link.Name, link.Target, err)
		}
	}
	return nil
}

// resolve follows the links in a path as the kernel would. What it leads to need not exist.
func (t *tree) resolve(name string) (string, error) {
	at := "."
	for hops := 0; name != ""; {
		var step string
		step, name, _ = strings.Cut(name, "/")
		next := at // built by hand, as path.Join would clean the whole path again at each step
		switch {
		case step == "" || step == ".":
		case step != "..":
			next = strings.TrimPrefix(at+"/"+step, "./")
		case at == ".":
			return "", ErrOutside
		default:
			next = cmp.Or(at[:max(0, strings.LastIndex(at, "/"))], ".")
		}
		link := t.entries[next]
		switch t.walked += len(next) + stepCost; {
		case t.walked > maxWalk:
			return "", errTooManyLinks
		case !link.isLink():
			at = next
		case path.IsAbs(link.Target):
			return "", ErrOutside
		case hops == maxHops:
			return "", errLoop
		default:
			hops++
			name = link.Target + "/" + name
		}
	}
	return at, nil
}
