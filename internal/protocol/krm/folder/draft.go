package folder

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"sync"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

// A Draft is a package in memory, which one function after another changes just as [Package.Write] would change the disk. So
// each function gets the user's comments, whatever the one before did with them.
//
// Functions may work on a Draft at the same time, if neither's package is inside the other's.
type Draft struct {
	disk     *Package
	packages map[string]bool

	mu    sync.Mutex
	files map[string]*file
	// sources has, for each file that is not on disk, the files on disk from which resources moved into it.
	sources map[string][]string
}

// Draft returns a draft that starts as the package was read.
func (p *Package) Draft() *Draft {
	d := &Draft{disk: p, packages: make(map[string]bool), files: maps.Clone(p.files), sources: make(map[string][]string)}
	for _, dir := range p.packages {
		d.packages[dir] = true
	}
	return d
}

// Packages returns the folders that have a Kptfile, each before those inside it. The folder itself is ".".
func (d *Draft) Packages() []string { return d.disk.packages }

// Parent returns the package that a subpackage is directly in.
func (d *Draft) Parent(dir string) string { return ownerOf(dir, d.packages) }

// Display returns the path by which the user knows a file or folder of the draft.
func (d *Draft) Display(name string) string { return d.disk.display(name) }

// CheckResources fails if the folder has a document that kpt does not render.
func (d *Draft) CheckResources() error {
	refuse := func(name, cause, fix string) error {
		return problem.Errorf(problem.Unknown, "%s has %s", d.Display(name), cause).WithFix("%s, or list the file in %s", fix, ignoreFile)
	}
	for _, name := range d.disk.others {
		if !isKustomization(name) {
			return refuse(name, "a document that is not a resource", "give it an apiVersion and a kind")
		}
	}
	for _, r := range d.disk.resources {
		if ref := krm.RefOf(r.value); lacksName(ref, r.path) {
			return refuse(r.path, fmt.Sprintf("a %q with no metadata.name", ref), "give it one")
		}
	}
	return nil
}

// Config returns the one resource in a file of the package in dir, as it is now. If a function has removed the file, that is
// the resource which it had at first. An error completes a sentence about the file.
func (d *Draft) Config(dir, name string) (*yaml.RNode, error) {
	name = path.Join(dir, name)
	if owner := ownerOf(name, d.packages); owner != dir {
		return nil, problem.Errorf(problem.Unknown, "is in the subpackage %s", d.Display(owner)).WithFix("move it into this package")
	}
	d.mu.Lock()
	resources := d.files[name].resources()
	d.mu.Unlock()
	if len(resources) == 0 {
		resources = d.disk.files[name].resources()
	}
	switch len(resources) {
	case 0:
		return nil, d.whyNoResource(name)
	case 1:
		return yaml.NewRNode(yaml.CopyYNode(resources[0].value)), nil
	}
	return nil, problem.Errorf(problem.Unknown, "has %d resources", len(resources)).WithFix("give the config a file of its own")
}

func (d *Draft) whyNoResource(name string) error {
	for at := name; at != "."; at = path.Dir(at) {
		if info, err := os.Lstat(d.Display(at)); err == nil && info.Mode()&fs.ModeSymlink != 0 {
			return problem.Errorf(problem.Unknown, "leads through the symbolic link %s, which is not part of the package", d.Display(at)).
				WithFix("replace the link with a copy")
		}
	}
	if _, err := os.Lstat(d.Display(name)); errors.Is(err, fs.ErrNotExist) {
		return problem.Errorf(problem.Unknown, "does not exist").WithFix("write a path from the Kptfile's folder")
	}
	return problem.Errorf(problem.Unknown, "holds no resource of the package").
		WithFix("name a .yaml, .yml or .json file with an apiVersion and a kind, which %s does not list", ignoreFile)
}

// View returns the package in dir with its subpackages, as they are now, for a function of that package's pipeline. Give its
// output to [Draft.Apply].
func (d *Draft) View(dir string) *Package {
	p := &Package{dir: d.disk.dir, files: make(map[string]*file), scope: &scope{dir, d.packages}}
	d.mu.Lock()
	for name, f := range d.files {
		if within(name, dir) {
			p.files[name] = f
		}
	}
	d.mu.Unlock()
	for _, name := range slices.SortedFunc(maps.Keys(p.files), func(a, b string) int { return compareFiles(a, b, d.packages) }) {
		p.resources = append(p.resources, p.files[name].resources()...)
	}
	return p
}

// Apply changes the draft to hold the output of a function that was given view. If it fails, it has changed nothing.
func (d *Draft) Apply(view *Package, output []byte) error {
	edits, err := view.plan(output)
	if err != nil {
		return err
	}
	parsed := make([]*file, len(edits))
	var expander krm.Expander
	for i, e := range edits {
		if e.Kind == Created && d.disk.files[e.Path] == nil {
			if _, err := os.Lstat(d.Display(e.Path)); err == nil {
				return fmt.Errorf("cannot write %s: %w", d.Display(e.Path), errForeign)
			}
		}
		if parsed[i], err = parseFile(e.Path, e.after, []byte(e.text), &expander); err != nil {
			return fmt.Errorf("%s: %w", e.Path, err)
		}
		parsed[i].crlf = e.Kind == Updated && view.files[e.Path].crlf
	}

	d.mu.Lock()
	defer d.mu.Unlock()
	for i, e := range edits {
		if d.files[e.Path] = parsed[i]; e.Kind == Deleted {
			delete(d.files, e.Path)
		}
		for _, source := range e.sources {
			if d.disk.files[source] != nil {
				d.sources[e.Path] = append(d.sources[e.Path], source)
			} else {
				d.sources[e.Path] = append(d.sources[e.Path], d.sources[source]...)
			}
		}
	}
	return nil
}

// edits returns what makes the disk hold the draft, sorted by path.
func (d *Draft) edits() []edit {
	names := slices.AppendSeq(slices.Collect(maps.Keys(d.files)), maps.Keys(d.disk.files))
	slices.Sort(names)
	var edits []edit
	for _, name := range slices.Compact(names) {
		switch was, now := d.disk.files[name], d.files[name]; {
		case was == nil:
			edits = append(edits, edit{Change: Change{name, Created}, after: now.raw, sources: d.sources[name]})
		case now == nil:
			edits = append(edits, edit{Change: Change{name, Deleted}, before: was.raw})
		case !bytes.Equal(was.raw, now.raw) && !slices.EqualFunc(was.docs, now.docs, (*document).saysSameAs):
			edits = append(edits, edit{Change: Change{name, Updated}, before: was.raw, after: now.raw})
		}
	}
	return edits
}

// saysSameAs reports whether two documents have the same data and comments. When one function undoes what another did, as a
// parent's often does to a subpackage's, the quoting or the order of fields may differ afterwards, and that is no change.
func (d *document) saysSameAs(other *document) bool {
	if d.value == nil || other.value == nil {
		return d.body == other.body
	}
	return equal(d.value, other.value) &&
		slices.EqualFunc(d.layout().comments, other.layout().comments, func(a, b *comment) bool { return a.text == b.text })
}

// Stage prepares to make the disk hold the draft. It fails if a file that has to change is no longer as it was read. The caller
// must close what it returns.
func (d *Draft) Stage() (*Staged, error) { return d.disk.stage(d.edits()) }
