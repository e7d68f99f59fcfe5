package folder

import (
	"cmp"
	"fmt"
	"math"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"sigs.k8s.io/kustomize/kyaml/kio/kioutil"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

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

	// The rest is set when the file that it comes from is arranged.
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
		after[i] = locate(r, nil)
	}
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
		// A copy of a resource has its id, and is no more bound to update both spellings of an annotation.
		it.location = locate(r, cmp.Or(it.origin, byID[after[i].id]))
		it.path = path.Clean(cmp.Or(it.path, defaultPath(it.ref)))
		if fault := p.checkPath(it.path); fault != "" {
			return nil, fmt.Errorf("%q has the path %q, which %s", it.ref, it.path, fault)
		}
		dropComments(r)
		stripAnnotations(r, original)
		it.unchanged = it.isUnchanged()
		items[i] = it
	}
	return items, nil
}

// locate reads the annotations that place a resource. Each has two spellings, of which a function may know one or
// neither, so the one that counts is the one that differs from where source was. source may be nil.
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
func defaultPath(ref krm.Ref) string {
	return path.Join(ref.Namespace, strings.ToLower(ref.Kind)+"_"+ref.Name+".yaml")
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
		// Other tools take orders from hidden files, so a function may change resources there but not add files.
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
