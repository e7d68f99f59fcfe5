package bundle

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"strings"
)

const (
	// maxHops is how many links one path may pass through, as on Linux.
	maxHops = 40
	// maxWalk bounds the work of following all links to a second or so. A step costs its path's bytes, and stepCost.
	maxWalk, stepCost = 1 << 28, 16
)

var (
	errLoop      = errors.New("leads in a circle")
	errTangled   = fmt.Errorf("is one too many to follow, so %w", ErrTooLarge)
	errTooMany   = fmt.Errorf("%w: it has over %d files and folders; leave out what the function does not need", ErrTooLarge, MaxEntries)
	errOversized = fmt.Errorf("%w: it packs to over %d MiB; leave out what the function does not need", ErrTooLarge, MaxSize>>20)
)

// tree holds the rules of a bundle's content, which are the same for writing and for reading.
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

// add takes an entry whose folder was added before it.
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
			return fmt.Errorf("%w: with %q it unpacks to over %d MiB; leave out what the function does not need", ErrTooLarge, e.Name, MaxUnpacked>>20)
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
		next := at // path.Join would go over all of it again at each step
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
			return "", errTangled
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
