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

	"github.com/fnfleet/fnfleet/internal/krm"
)

// A location is a resource and its place in the package.
type location struct {
	ref   krm.Ref
	path  string
	index int
}

// An item is a resource that the function returned.
type item struct {
	location
	value  *yaml.Node // without the annotations that placed it
	origin *document  // what it was on disk, or nil if it is new
}

// match finds where each of a function's resources came from and goes to.
func (p *Package) match(resources []*yaml.Node) ([]*item, error) {
	before := make([]location, len(p.resources))
	for i, d := range p.resources {
		before[i] = location{krm.RefOf(d.value), d.path, d.index}
	}
	after := make([]location, len(resources))
	for i, r := range resources {
		if fault := checkResource(r); fault != "" {
			return nil, fmt.Errorf("items[%d] %s", i, fault)
		}
		index, err := strconv.Atoi(cmp.Or(krm.Annotation(r, kioutil.IndexAnnotation), krm.Annotation(r, krm.LegacyIndexAnnotation)))
		if err != nil {
			index = math.MaxInt // last in its file
		}
		after[i] = location{krm.RefOf(r), krm.PathOf(r), index}
	}
	origins := pair(before, after,
		func(l location) any { return l },
		func(l location) any { return location{ref: l.ref, path: l.path} },                   // renumbered
		func(l location) any { return l.ref },                                                // moved
		func(l location) any { return location{krm.Ref{Kind: l.ref.Kind}, l.path, l.index} }, // renamed
	)

	items := make([]*item, len(resources))
	for i, r := range resources {
		it := &item{location: after[i], value: r}
		var original *yaml.Node
		if origins[i] >= 0 {
			it.origin = p.resources[origins[i]]
			original = it.origin.value
			if it.path == "" || it.path == it.origin.path {
				// A function may know only the legacy annotation, or neither.
				it.path = cmp.Or(krm.Annotation(r, krm.LegacyPathAnnotation), it.origin.path)
			}
		}
		it.path = path.Clean(cmp.Or(it.path, defaultPath(it.ref)))
		if fault := p.checkPath(it.path); fault != "" {
			return nil, fmt.Errorf("%q has the path %q, which %s", it.ref, it.path, fault)
		}
		stripAnnotations(r, original)
		items[i] = it
	}
	return items, nil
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
