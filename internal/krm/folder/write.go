package folder

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/fnfleet/fnfleet/internal/krm"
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
}

// Write makes the folder hold the resources of output, a function's
// ResourceList, and returns the changes sorted by path.
//
// If the output is wrong in any way, or a file that has to change is no longer
// as Read found it, nothing is written. Only a failure of the final renames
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
	items, err := p.match(list.Items)
	if err != nil {
		return nil, err
	}

	byFile := make(map[string][]*item)
	for name := range p.files {
		byFile[name] = nil
	}
	for _, it := range items {
		byFile[it.path] = append(byFile[it.path], it)
	}

	var edits []edit
	for _, name := range slices.Sorted(maps.Keys(byFile)) {
		f, kind := p.files[name], Updated
		if f == nil {
			f, kind = new(file), Created
		}
		if f.holds(name, byFile[name]) {
			continue
		}
		text, err := f.render(name, byFile[name])
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		if text == "" {
			kind = Deleted
		}
		after, err := f.encode(text)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		edits = append(edits, edit{Change{name, kind}, f.raw, after})
	}
	return edits, nil
}
