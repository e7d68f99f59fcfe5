package folder

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"math"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"sigs.k8s.io/kustomize/kyaml/kio/kioutil"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/fnfleet/fnfleet/internal/platform/problem"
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
	text          string // after, as UTF-8 with LF line endings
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
	staged, err := p.stage(edits)
	if err != nil {
		return nil, err
	}
	defer staged.Close()
	return staged.Commit()
}

// plan returns the edits that output calls for, without touching the disk.
func (p *Package) plan(output []byte) ([]edit, error) {
	list, err := krm.ParseList(output)
	if err != nil {
		return nil, fmt.Errorf("not a ResourceList: %w", err)
	}
	// A validator that prints only its results does not mean to wipe the folder.
	if list.Items == nil && len(p.resources) > 0 {
		return nil, problem.Errorf(problem.Unknown, "it has no items").WithFix("a function must return the resources that it keeps")
	}
	items, err := p.match(output, list.Items)
	if err != nil {
		return nil, err
	}

	byFile, itemOf := make(map[string][]*item), make(map[*document]*item)
	for name := range p.files {
		byFile[name] = nil
	}
	for _, it := range append(p.unselectedItems(), items...) {
		byFile[it.path] = append(byFile[it.path], it)
		if it.origin != nil {
			itemOf[it.origin] = it
		}
	}

	arranged := make(map[string][]part)
	for _, name := range slices.Sorted(maps.Keys(byFile)) {
		f, items := cmp.Or(p.files[name], new(file)), byFile[name]
		if isJSONFile(name) && len(items) > 1 {
			return nil, fmt.Errorf("%s: a JSON file holds one resource, not %d", name, len(items))
		}
		slices.SortStableFunc(items, func(a, b *item) int { return cmp.Compare(a.index, b.index) }) // by annotation, as in kpt
		if f.hasExactly(items) {
			continue
		}
		if arranged[name], err = f.arrange(items, itemOf); err != nil {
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

// unselectedItems returns the resources that the function did not see, as if it had returned them unchanged.
func (p *Package) unselectedItems() []*item {
	items := make([]*item, len(p.unselected))
	for i, d := range p.unselected {
		at := location{ref: krm.RefOf(d.value), path: d.path, index: d.index}
		items[i] = &item{location: at, value: yaml.CopyYNode(d.value), origin: d, unchanged: true}
	}
	return items
}

// edit returns the edit after which the named file consists of parts.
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
	e.before, e.text = f.raw, text
	e.after, err = f.encode(text)
	return e, err
}

// A location is a resource and its place in the package.
type location struct {
	ref   krm.Ref
	id    string
	path  string
	index int
}

// An item is a resource that the function returned.
type item struct {
	location
	value     *yaml.Node // without the annotations that placed it, and without comments
	returned  returned
	origin    *document // what it was on disk, or nil if it is new
	unchanged bool

	// These are set when the file that the item comes from is arranged.
	before, after []part // comments that move with it
	withoutHeader bool   // its header stays at the top of that file
}

// match finds where each of the resources in a function's output came from and goes to.
func (p *Package) match(output []byte, resources []*yaml.Node) ([]*item, error) {
	before, byID := make([]location, len(p.resources)), make(map[string]*document)
	for i, d := range p.resources {
		before[i], byID[idOf(i)] = location{krm.RefOf(d.value), idOf(i), d.path, d.index}, d
	}
	after := make([]location, len(resources))
	for i, r := range resources {
		if fault := checkResource(r); fault != "" {
			return nil, fmt.Errorf("items[%d] %s", i, fault)
		}
		if p.scope != nil {
			if err := p.scope.join(r); err != nil {
				return nil, err
			}
		}
		after[i] = locate(r, nil)
	}
	// Each key is a looser way to recognise a resource than the one before it.
	origins := pair(before, after,
		func(l location) any { return location{ref: l.ref, id: l.id, path: l.path} },
		func(l location) any { return location{ref: l.ref, id: l.id} },
		func(l location) any { return location{ref: krm.Ref{Kind: l.ref.Kind}, id: l.id} },
		// A function need not keep the id.
		func(l location) any { return location{ref: l.ref, path: l.path, index: l.index} },
		func(l location) any { return location{ref: l.ref, path: l.path} },                                     // renumbered
		func(l location) any { return l.ref },                                                                  // moved
		func(l location) any { return location{ref: krm.Ref{Kind: l.ref.Kind}, path: l.path, index: l.index} }, // renamed
		func(l location) any { return l.id },                                                                   // of another kind
	)
	comments, err := returnedComments(output, resources)
	if err != nil {
		return nil, err
	}

	items := make([]*item, len(resources))
	for i, r := range resources {
		it := &item{value: r, returned: comments[i]}
		var original *yaml.Node
		if origins[i] >= 0 {
			it.origin = p.resources[origins[i]]
			original = it.origin.value
		}
		// A copy that the function made has no origin, but has the id of its source. It too may have only one
		// spelling of an annotation updated, so it is compared with that source.
		it.location = locate(r, cmp.Or(it.origin, byID[after[i].id]))
		it.path = path.Clean(cmp.Or(it.path, p.defaultPath(it.ref)))
		if fault := p.checkPath(it.path); fault != "" {
			return nil, fmt.Errorf("%q has the path %q, which %s", it.ref, it.path, fault)
		}
		dropComments(r)
		stripAnnotations(r, original)
		it.unchanged = it.isUnchanged()
		items[i] = it
	}
	if p.scope != nil {
		return items, p.scope.check(items)
	}
	return items, nil
}

// locate reads the annotations that place a resource. Each has a current and a legacy spelling, and a function may
// update only one, so the one that differs from the place of source counts. source may be nil.
func locate(resource *yaml.Node, source *document) location {
	changed := func(key, legacyKey, was string) string {
		if value := krm.Annotation(resource, key); value != "" && value != was {
			return value
		}
		return cmp.Or(krm.Annotation(resource, legacyKey), krm.Annotation(resource, key))
	}
	var oldPath, oldIndex string
	if source != nil {
		oldPath, oldIndex = source.path, strconv.Itoa(source.index)
	}
	l := location{ref: krm.RefOf(resource), id: krm.Annotation(resource, kioutil.IdAnnotation)}
	l.path = cmp.Or(changed(kioutil.PathAnnotation, krm.LegacyPathAnnotation, oldPath), oldPath)
	index := changed(kioutil.IndexAnnotation, krm.LegacyIndexAnnotation, oldIndex)
	if index == "" && l.path == oldPath {
		index = oldIndex
	}
	var err error
	if l.index, err = strconv.Atoi(index); err != nil {
		l.index = math.MaxInt // last in its file
	}
	return l
}

// defaultPath is where kpt puts a new resource that has no path.
func (p *Package) defaultPath(ref krm.Ref) string {
	var dir string
	if p.scope != nil {
		dir = p.scope.dir
	}
	return path.Join(dir, ref.Namespace, strings.ToLower(ref.Kind)+"_"+ref.Name+".yaml")
}

// checkPath says why a clean path cannot be in the package, or "" if it can.
func (p *Package) checkPath(name string) string {
	switch {
	case p.files[name] != nil:
		return ""
	case !filepath.IsLocal(filepath.FromSlash(name)):
		return "is outside the package"
	case strings.ContainsFunc(name, unicode.IsControl):
		return "has control characters"
	case !isResourceFile(name):
		return "is not a Kptfile or a .yaml, .yml or .json file"
	case slices.ContainsFunc(strings.Split(name, "/"), isHidden):
		// Hidden files configure other tools, such as CI, so a function may change resources there but not add files.
		return "is hidden"
	}
	return ""
}

// pair returns, for each element of after, the index of its counterpart in
// before, or -1. Each key in turn pairs up, in order, the remaining elements
// that it finds alike. A nil key matches nothing.
func pair[T any](before, after []T, keys ...func(T) any) []int {
	counterparts := slices.Repeat([]int{-1}, len(after))
	taken := make([]bool, len(before))
	for _, key := range keys {
		free := make(map[any][]int)
		for i, element := range before {
			if taken[i] {
				continue
			}
			if k := key(element); k != nil {
				free[k] = append(free[k], i)
			}
		}
		for i, element := range after {
			if counterparts[i] >= 0 {
				continue
			}
			if k := key(element); len(free[k]) > 0 {
				counterparts[i], free[k] = free[k][0], free[k][1:]
				taken[counterparts[i]] = true
			}
		}
	}
	return counterparts
}
