package folder

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	gitignore "github.com/monochromegane/go-gitignore"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/fnfleet/fnfleet/internal/krm"
)

const ignoreFile = ".krmignore"

// A Package is the resources of a folder as they were when it was read.
type Package struct {
	dir       string
	files     map[string]*file // only those with resources, by slash-separated path
	resources []*document      // by file, then by position
}

// Read reads the package in dir.
func Read(dir string) (*Package, error) {
	switch info, err := os.Stat(dir); {
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("%s does not exist; check the path", dir)
	case err == nil && !info.IsDir():
		return nil, fmt.Errorf("%s is a file; give the folder that holds it", dir)
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, fmt.Errorf("read package: %w", err)
	}
	defer root.Close() //nolint:errcheck // Nothing was written.

	r := reader{root: root, pkg: &Package{dir: dir, files: make(map[string]*file)}}
	if err := r.readDir(".", nil); err != nil {
		return nil, err
	}
	return r.pkg, nil
}

// ResourceList returns the input for a function. config may be nil.
func (p *Package) ResourceList(config *yaml.RNode) ([]byte, error) {
	list := krm.List{Config: config.YNode()}
	for _, d := range p.resources {
		list.Items = append(list.Items, annotate(d.value, d.path, d.index))
	}
	return list.Encode()
}

// IsEmpty reports whether it has no resources.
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

// readDir reads the files below dir that the rules of its parents let through.
func (r *reader) readDir(dir string, rules []gitignore.IgnoreMatcher) error {
	entries, err := fs.ReadDir(r.root.FS(), dir)
	if err != nil {
		return fmt.Errorf("read package %s: %w", r.pkg.dir, err)
	}
	if _, patterns, err := r.readText(path.Join(dir, ignoreFile)); err == nil {
		rules = append(slices.Clip(rules), gitignore.NewGitIgnoreFromReader(dir, bytes.NewReader(patterns)))
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}

	for _, entry := range entries {
		name := path.Join(dir, entry.Name())
		ignores := func(rule gitignore.IgnoreMatcher) bool { return rule.Match(name, entry.IsDir()) }
		var err error
		switch {
		case isHidden(entry.Name()) || slices.ContainsFunc(rules, ignores):
		case entry.IsDir():
			err = r.readDir(name, rules)
		case entry.Type().IsRegular() && isResourceFile(name):
			err = r.readFile(name)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *reader) readFile(name string) error {
	raw, text, err := r.readText(name)
	if err != nil {
		return err
	}
	f, err := parseFile(name, raw, text, &r.expander)
	if err != nil {
		return fmt.Errorf("%s: %w (or list the file in %s)", r.pkg.display(name), err, ignoreFile)
	}
	for _, d := range f.docs {
		if d.value != nil {
			r.pkg.files[name] = f
			r.pkg.resources = append(r.pkg.resources, d)
		}
	}
	return nil
}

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
	ext := strings.ToLower(path.Ext(name))
	return ext == ".yaml" || ext == ".yml" || isJSONFile(name) || path.Base(name) == "Kptfile"
}

func isJSONFile(name string) bool {
	return strings.EqualFold(path.Ext(name), ".json")
}
