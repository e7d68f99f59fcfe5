package folder

import (
	"cmp"
	"fmt"
	"math"
	"path"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/kio/kioutil"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

// packagePathAnnotation names the package that a resource's path is relative to. kpt sends an absolute path. Here it is relative
// to the package whose pipeline runs, so that the same package gives the same input, and a cached result, in every checkout.
const packagePathAnnotation = "internal.config.kubernetes.io/package-path"

// A scope is the package whose pipeline runs, with its subpackages. It translates between the paths that kpt shows to the
// functions of a pipeline and those of the whole folder, and holds the functions to kpt's rules.
type scope struct {
	dir      string
	packages map[string]bool // of the whole folder
}

// within reports whether a clean path is dir or below it.
func within(name, dir string) bool {
	return dir == "." || name == dir || strings.HasPrefix(name, dir+"/")
}

// relative returns a path that is within dir, as seen from there.
func relative(name, dir string) string {
	if name == dir {
		return "."
	}
	return strings.TrimPrefix(name, dir+"/")
}

// ownerOf returns the innermost package that a file is in.
func ownerOf(name string, packages map[string]bool) string {
	dir := path.Dir(name)
	for dir != "." && !packages[dir] {
		dir = path.Dir(dir)
	}
	return dir
}

// split returns the package of a file, relative to the scope, and the file's path in that package.
func (s *scope) split(name string) (owner, rest string) {
	owner = ownerOf(name, s.packages)
	return relative(owner, s.dir), relative(name, owner)
}

// join undoes split in the annotations of a returned resource. As in kpt, an absolute path starts at the resource's package.
func (s *scope) join(resource *yaml.Node) error {
	owner := path.Join(s.dir, krm.Annotation(resource, packagePathAnnotation))
	for _, key := range []string{kioutil.PathAnnotation, krm.LegacyPathAnnotation} {
		name := krm.Annotation(resource, key)
		if name == "" {
			continue
		}
		if strings.HasPrefix(path.Clean(name)+"/", "../") || !within(owner, s.dir) {
			return fmt.Errorf("%q has the path %q, which is outside the package", krm.RefOf(resource), name)
		}
		krm.Get(resource, "metadata", "annotations", key).Value = path.Join(owner, name)
	}
	return nil
}

// check fails for output that kpt does not let a pipeline go on with.
func (s *scope) check(items []*item) error {
	taken := make(map[location]*item, len(items))
	for _, it := range items {
		place := location{path: it.path, index: it.index}
		switch other := taken[place]; {
		case !within(it.path, s.dir):
			return fmt.Errorf("%q has the path %q, which is outside the package", it.ref, it.path)
		case lacksName(it.ref, it.path):
			return fmt.Errorf("%q in %s has no metadata.name", it.ref, it.path)
		case other != nil && it.index != math.MaxInt:
			return problem.Errorf(problem.Unknown, "%q and %q both have the index %d in %s", other.ref, it.ref, it.index, it.path).
				WithFix("have the function give one another path or index")
		}
		taken[place] = it
	}
	return nil
}

// lacksName reports whether kpt refuses a resource for having no name. Kustomize's files need none.
func lacksName(ref krm.Ref, name string) bool {
	return ref.Name == "" && ref.Group() != "kustomize.config.k8s.io" && !isKustomization(name)
}

func isKustomization(name string) bool {
	return slices.Contains([]string{"kustomization.yaml", "kustomization.yml"}, path.Base(name))
}

// compareFiles orders files as kpt does in a pipeline's input: those of a package as it reads them, and then its subpackages.
func compareFiles(a, b string, packages map[string]bool) int {
	elements := func(name string) []string { return strings.Split(name, "/") }
	return cmp.Or(
		slices.Compare(ancestry(a, packages), ancestry(b, packages)),
		slices.Compare(elements(a), elements(b)),
	)
}

// ancestry returns the subpackages that a file is in, outermost first.
func ancestry(name string, packages map[string]bool) []string {
	if owner := ownerOf(name, packages); owner != "." {
		return append(ancestry(owner, packages), owner)
	}
	return nil
}
