package folder

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

// A ChangeKind says what happened to a file.
type ChangeKind int

// The kinds of change.
const (
	Created ChangeKind = iota + 1
	Updated
	Deleted
)

func (k ChangeKind) String() string {
	switch k {
	case Created:
		return "created"
	case Updated:
		return "updated"
	case Deleted:
		return "deleted"
	}
	return fmt.Sprintf("ChangeKind(%d)", int(k))
}

// A Change is a file that Write touched.
type Change struct {
	Path string // relative to the package, with slashes
	Kind ChangeKind
}

// An edit is a change that is ready to apply.
type edit struct {
	Change
	before, after []byte
	// sources are the files from which resources move into a new one.
	sources []string
}

// Write makes the folder hold the resources of output, a function's
// ResourceList, and returns the changes sorted by path.
//
// If the output is wrong in any way, or a file that has to change is no longer
// as Read found it, nothing is written. Only a failure of the final writes
// leaves the job half done, and then the changes made come with the error.
func (p *Package) Write(output []byte) ([]Change, error) {
	edits, err := p.plan(output)
	if err != nil {
		return nil, fmt.Errorf("cannot use the function's output, so no file was changed: %w", err)
	}
	if len(edits) == 0 {
		return nil, nil
	}
	return p.apply(edits)
}

func (p *Package) plan(output []byte) ([]edit, error) {
	list, err := krm.ParseList(output)
	if err != nil {
		return nil, fmt.Errorf("not a ResourceList: %w", err)
	}
	// A validator that prints only its results does not mean to wipe the folder.
	if list.Items == nil && len(p.resources) > 0 {
		return nil, errors.New("it has no items; a function must return the resources that it keeps")
	}
	items, err := p.match(output, list.Items)
	if err != nil {
		return nil, err
	}

	byFile, fates := make(map[string][]*item), make(map[*document]*item)
	for name := range p.files {
		byFile[name] = nil
	}
	for _, it := range items {
		byFile[it.path] = append(byFile[it.path], it)
		if it.origin != nil {
			fates[it.origin] = it
		}
	}

	arranged := make(map[string][]part)
	for _, name := range slices.Sorted(maps.Keys(byFile)) {
		f, items := cmp.Or(p.files[name], new(file)), byFile[name]
		if isJSONFile(name) && len(items) > 1 {
			return nil, fmt.Errorf("%s: a JSON file holds one resource, not %d", name, len(items))
		}
		if inOrder(items); f.holds(items) {
			continue
		}
		if arranged[name], err = f.arrange(items, fates); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}

	var edits []edit
	for _, name := range slices.Sorted(maps.Keys(arranged)) {
		e, err := p.edit(name, arranged[name])
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		if !bytes.Equal(e.before, e.after) {
			edits = append(edits, e)
		}
	}
	return edits, nil
}

// edit returns what gives a file the parts.
func (p *Package) edit(name string, parts []part) (edit, error) {
	f, e := p.files[name], edit{Change: Change{name, Updated}}
	switch {
	case f == nil:
		f, e.Kind = new(file), Created
		for _, part := range parts {
			if d := part.item.origin; d != nil && !slices.Contains(e.sources, d.path) {
				e.sources = append(e.sources, d.path)
			}
		}
	case len(parts) == 0:
		e.Kind = Deleted
	}
	text, err := f.join(parts)
	if err != nil {
		return e, err
	}
	e.before = f.raw
	e.after, err = f.encode(text)
	return e, err
}
