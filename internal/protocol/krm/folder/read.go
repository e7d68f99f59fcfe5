// Package folder reads a package of resources from disk as the input of a KRM function, and writes the function's output
// back in place. It does not run the function.
//
// A package is what kpt reads there: every Kptfile, .yaml, .yml and .json file below a folder, subpackages included,
// less what the .krmignore of its own package lists. Symbolic links and documents that are not resources are left out.
//
// Writing takes only values and changed comments from the function. The rest comes from the user's text, so a diff
// shows what the function meant to change and not how its YAML library likes to print. The steps, by file:
//
//   - write.go finds which document each returned resource came from, and which file it goes to.
//   - comments.go reads the comments that the function returned, from its output as layout.go has scanned it.
//   - merge.go puts the new values into the old node tree.
//   - reconcile.go decides which comments the merged tree has.
//   - restore.go prints the tree with those comments, and keeps the old lines that the encoder would merely reformat.
//   - render.go parses the result again, and checks its values and comments.
//   - arrange.go joins the documents of each file.
//   - apply.go changes the disk, once every file has passed.
//
// A [Draft] takes the same steps in memory for each function of a pipeline, and changes the disk only after the last.
package folder

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	gitignore "github.com/monochromegane/go-gitignore"
	"sigs.k8s.io/kustomize/kyaml/kio/kioutil"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

const (
	ignoreFile  = ".krmignore"
	packageFile = "Kptfile"
)

// A Package is the resources of a folder as they were when it was read.
type Package struct {
	dir       string
	files     map[string]*file // by slash-separated path; only files with resources or with nothing but comments
	resources []*document      // by file, then by position
	warnings  []string

	packages []string // the folders that have a Kptfile, parents first
	others   []string // the files that have a YAML document which is no resource, and are not hidden

	unselected []*document // resources that the function does not see, and that stay as they are
	scope      *scope      // set if the function is one of a pipeline
}

// Read reads the package in dir.
func Read(dir string) (*Package, error) {
	switch info, err := os.Stat(dir); {
	case errors.Is(err, fs.ErrNotExist):
		return nil, problem.Errorf(problem.Unknown, "%s does not exist", dir).WithFix("check the path")
	case err == nil && !info.IsDir():
		return nil, problem.Errorf(problem.Unknown, "%s is a file", dir).WithFix("give the folder that holds it")
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, fmt.Errorf("read package: %w", err)
	}
	defer root.Close() //nolint:errcheck // Nothing was written.

	r := reader{root: root, pkg: &Package{dir: dir, files: make(map[string]*file)}}
	if err := r.readDir(".", nil, false); err != nil {
		return nil, err
	}
	return r.pkg, nil
}

// ResourceList returns the input for a function. config may be nil.
func (p *Package) ResourceList(config *yaml.RNode) ([]byte, error) {
	list := krm.List{Config: config.YNode()}
	probes := 0
	for i, d := range p.resources {
		resource := annotate(d, idOf(i), p.scope)
		if strings.Contains(d.body, "#") && attachComments(resource, d.layout()) {
			probes++
		}
		list.Items = append(list.Items, resource)
	}
	text, err := list.Encode()
	return widenProbes(text, probes), err
}

// Select returns the package as a function sees it that gets only some of its resources. Writing leaves the others as they are.
func (p *Package) Select(selection krm.Selection) *Package {
	if selection.IsAll() {
		return p
	}
	selected := *p
	selected.resources, selected.unselected = nil, slices.Clone(p.unselected)
	for i, d := range p.resources {
		if selection.Has(annotate(d, idOf(i), p.scope)) {
			selected.resources = append(selected.resources, d)
		} else {
			selected.unselected = append(selected.unselected, d)
		}
	}
	return &selected
}

// Warnings names what was left out of the package though the user may expect it there, each with the remedy.
func (p *Package) Warnings() []string { return p.warnings }

// IsEmpty reports whether the package has no resources.
func (p *Package) IsEmpty() bool { return len(p.resources) == 0 }

// display returns the path by which the user knows a file of the package.
func (p *Package) display(name string) string {
	return filepath.Join(p.dir, filepath.FromSlash(name))
}

type reader struct {
	root     *os.Root
	pkg      *Package
	expander krm.Expander
}

// readDir reads the files below dir in kpt's order. ignored has the patterns of the package that dir is in, unless
// dir begins a package of its own. hidden says that dir is a hidden folder, or is inside one.
//
// The matcher is the one that kpt uses, which reads some patterns differently from Git. With go-git's matcher, kpt and
// fnfleet would read different files for 5 of the 10 cases of TestIgnorePatternsMeanWhatTheyDoInKpt.
func (r *reader) readDir(dir string, ignored gitignore.IgnoreMatcher, hidden bool) error {
	entries, err := fs.ReadDir(r.root.FS(), dir)
	if hidden && errors.Is(err, fs.ErrPermission) {
		r.warnf(dir, "is skipped, as it cannot be read; list it in %s if it has no resources", ignoreFile)
		return nil
	}
	if err != nil {
		return fmt.Errorf("read package %s: %w", r.pkg.dir, err)
	}
	// The Kptfile and the .krmignore may be links, which kpt follows wherever they lead. They are only read.
	_, err = os.Stat(r.pkg.display(path.Join(dir, packageFile)))
	beginsPackage := dir == "." || err == nil
	if err == nil {
		r.pkg.packages = append(r.pkg.packages, dir)
	}
	patterns, err := os.ReadFile(r.pkg.display(path.Join(dir, ignoreFile)))
	if err == nil {
		patterns, err = krm.Text(patterns)
	}
	switch {
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("read package %s: %w", r.pkg.dir, err)
	case beginsPackage:
		ignored = gitignore.NewGitIgnoreFromReader(dir, bytes.NewReader(patterns))
	case err == nil:
		r.warnf(path.Join(dir, ignoreFile), "has no effect, as its folder has no %s; move its patterns to the package's %s", packageFile, ignoreFile)
	}

	for _, entry := range entries {
		name, hidden := path.Join(dir, entry.Name()), hidden || isHidden(entry.Name())
		var err error
		switch {
		case entry.Name() == ".git" || ignored.Match(name, entry.IsDir()):
		case entry.IsDir():
			err = r.readDir(name, ignored, hidden)
		case entry.Type()&fs.ModeSymlink != 0:
			// A link in a hidden folder is most likely a tool's own, as in .venv.
			if info, err := os.Stat(r.pkg.display(name)); isResourceFile(name) || !hidden && err == nil && info.IsDir() {
				r.warnf(name, "is skipped, as it is a symbolic link; replace it with a copy, or list it in %s", ignoreFile)
			}
		case !entry.Type().IsRegular():
		case isResourceFile(name):
			err = r.readFile(name, hidden)
		case isResourceFile(strings.ToLower(name)) || strings.EqualFold(entry.Name(), packageFile):
			r.warnf(name, "is skipped, as in kpt, for the case of its name; rename it, or list it in %s", ignoreFile)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *reader) warnf(name, format string, args ...any) {
	r.pkg.warnings = append(r.pkg.warnings, r.pkg.display(name)+" "+fmt.Sprintf(format, args...))
}

// readFile adds the resources of a file. Editors and other tools leave hidden files that are not valid, such as
// the "._" files of macOS, so those are an error only if they look like resources.
func (r *reader) readFile(name string, hidden bool) error {
	raw, text, err := r.readText(name)
	if hidden && errors.Is(err, fs.ErrPermission) {
		r.warnf(name, "is skipped, as it cannot be read; list it in %s if it has no resources", ignoreFile)
		return nil
	}
	if err != nil {
		return err
	}
	f, err := parseFile(name, raw, text, &r.expander)
	if err != nil && hidden && !resourcePattern.Match(text) {
		return nil
	}
	if err != nil && path.Base(name) == packageFile {
		return fmt.Errorf("%s: %w", r.pkg.display(name), err)
	}
	if err != nil {
		return fmt.Errorf("%s: %w (or list the file in %s)", r.pkg.display(name), err, ignoreFile)
	}
	// A file with only comments, as a removed resource can leave it, may get resources again.
	hasContent := slices.ContainsFunc(f.docs, func(d *document) bool { return contentPattern.MatchString(d.body) })
	if !hidden && len(f.docs) > 0 && !hasContent {
		r.pkg.files[name] = f
	}
	for _, d := range f.docs {
		if d.value != nil {
			r.pkg.files[name] = f
			r.pkg.resources = append(r.pkg.resources, d)
		}
	}
	if !hidden && slices.ContainsFunc(f.docs, func(d *document) bool { return d.tree != nil && d.value == nil }) {
		r.pkg.others = append(r.pkg.others, name)
	}
	if slices.ContainsFunc(f.docs, isArrayOfResources) {
		r.warnf(name, "has resources in an array, which is skipped; give each a file or a YAML document of its own, or list the file in %s",
			ignoreFile)
	}
	return nil
}

// isArrayOfResources asks for metadata too, since a mere reference to a resource also has an apiVersion and a kind.
func isArrayOfResources(d *document) bool {
	return slices.ContainsFunc(krm.Elements(d.tree), func(n *yaml.Node) bool { return krm.IsResource(n) && krm.Get(n, "metadata") != nil })
}

var resourcePattern = regexp.MustCompile(`(?m)^(apiVersion|kind):`)

func (r *reader) readText(name string) (raw, text []byte, err error) {
	if raw, err = r.root.ReadFile(name); err == nil {
		text, err = krm.Text(raw)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("read package %s: %w", r.pkg.dir, err)
	}
	return raw, text, nil
}

func isHidden(element string) bool {
	return strings.HasPrefix(element, ".")
}

func isResourceFile(name string) bool {
	ext := path.Ext(name)
	return ext == ".yaml" || ext == ".yml" || isJSONFile(name) || path.Base(name) == packageFile
}

func isJSONFile(name string) bool {
	return path.Ext(name) == ".json"
}

// transientAnnotations are the annotations that exist only between an orchestrator and a
// function, and never belong on disk.
var transientAnnotations = []string{
	kioutil.PathAnnotation, krm.LegacyPathAnnotation,
	kioutil.IndexAnnotation, krm.LegacyIndexAnnotation,
	kioutil.IdAnnotation, "config.k8s.io/id",
	kioutil.SeqIndentAnnotation, packagePathAnnotation,
	kioutil.InternalAnnotationsMigrationResourceIDAnnotation,
}

// annotate returns a copy of the resource of d that says where it was read from. id is unique in the package.
// s is nil outside a pipeline.
func annotate(d *document, id string, s *scope) *yaml.Node {
	resource, name := yaml.CopyYNode(d.value), d.path
	if s != nil {
		var owner string
		owner, name = s.split(d.path)
		krm.SetAnnotation(resource, packagePathAnnotation, owner)
	}
	krm.SetAnnotation(resource, krm.LegacyIndexAnnotation, strconv.Itoa(d.index))
	krm.SetAnnotation(resource, krm.LegacyPathAnnotation, name)
	krm.SetAnnotation(resource, kioutil.IdAnnotation, id)
	krm.SetAnnotation(resource, kioutil.IndexAnnotation, strconv.Itoa(d.index))
	krm.SetAnnotation(resource, kioutil.PathAnnotation, name)
	return resource
}

// idOf returns the id annotation of the resource at an index of the package. kpt counts from 1 too.
func idOf(index int) string { return strconv.Itoa(index + 1) }

// stripAnnotations undoes annotate. Mappings left empty go too, unless the
// original, which may be nil, had them empty.
func stripAnnotations(resource, original *yaml.Node) {
	metadata := krm.Get(resource, "metadata")
	for _, key := range transientAnnotations {
		krm.Delete(krm.Get(metadata, "annotations"), key)
	}
	prune(metadata, krm.Get(original, "metadata"), "annotations")
	prune(resource, original, "metadata")
}

// prune deletes the empty mapping at key in parent, or restores the empty value that original had there.
func prune(parent, original *yaml.Node, key string) {
	if n := krm.Get(parent, key); n == nil || len(n.Content) > 0 {
		return
	}
	if was := krm.Get(original, key); was != nil && len(was.Content) == 0 {
		krm.Set(parent, key, was)
		return
	}
	krm.Delete(parent, key)
}
