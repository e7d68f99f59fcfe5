// Package definition reads and checks definitions as people write them: Functions, and other projects'
// objects that stand for some. Every error is one line that says where the fault is and how to mend it.
package definition

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/krm"
)

// File is a definition file that has been read.
type File struct {
	Path, Content string
}

// Read reads a file, or the visible YAML and JSON files directly inside a folder.
func Read(path string) ([]File, error) {
	paths := []string{path}
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		if paths, err = list(path); err != nil {
			return nil, fmt.Errorf("cannot read definitions: %w", err)
		}
	}
	files := make([]File, len(paths))
	for i, path := range paths {
		content, err := os.ReadFile(path) //nolint:gosec // the user names it
		if err != nil {
			return nil, fmt.Errorf("cannot read definitions: %w; name a YAML file or a folder of them", err)
		}
		files[i] = File{Path: path, Content: string(content)}
	}
	return files, nil
}

func list(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	var paths []string
	for _, entry := range entries {
		isYAML := slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(entry.Name())))
		if isYAML && !entry.IsDir() && !strings.HasPrefix(entry.Name(), ".") {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths, err
}

// ParseFiles returns the objects of files.
func (formats Formats) ParseFiles(files []File) ([]Object, error) {
	var all []Object
	definedIn := map[string]string{}
	for _, file := range files {
		objects, err := formats.Parse([]byte(file.Content))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", file.Path, err)
		}
		for _, object := range objects {
			for _, f := range object.Functions {
				if first, ok := definedIn[f.Name]; ok {
					return nil, fmt.Errorf("%s: %w", file.Path, atLine(object.line, Conflict(f, first)))
				}
				definedIn[f.Name] = "in " + file.Path
				if origin := OriginOf(f); origin != "" {
					definedIn[f.Name] = "by " + origin + " in " + file.Path
				}
				if err := anchor(&f.Spec, filepath.Dir(file.Path)); err != nil {
					return nil, fmt.Errorf("%s: %w", file.Path, err)
				}
			}
		}
		all = append(all, objects...)
	}
	return all, nil
}

// anchor makes relative paths count from the definition's folder. A command that refers to nothing
// there keeps its pod's own folder, so it may run on a machine that lacks this one.
func anchor(spec *v1alpha1.FunctionSpec, dir string) (err error) {
	if code := spec.Source; code != nil && code.Path != "" && !filepath.IsAbs(code.Path) {
		if code.Path, err = filepath.Abs(filepath.Join(dir, code.Path)); err != nil {
			return err
		}
	}
	if tls := spec.TLS; tls != nil && tls.Dir != "" && !filepath.IsAbs(tls.Dir) {
		tls.Dir, err = filepath.Abs(filepath.Join(dir, tls.Dir))
		return err
	}
	if !spec.RunsOnWorker() || filepath.IsAbs(spec.WorkingDir) {
		return nil
	}
	program := spec.Command[0]
	local := spec.WorkingDir != "" || strings.Contains(program, "/") && !filepath.IsAbs(program)
	for _, arg := range spec.Command[1:] {
		if info, err := os.Stat(filepath.Join(dir, arg)); err == nil && info.Mode().IsRegular() && !filepath.IsAbs(arg) {
			local = true
		}
	}
	if !local {
		return nil
	}
	spec.WorkingDir, err = filepath.Abs(filepath.Join(dir, spec.WorkingDir))
	return err
}

// Parse returns the Functions of a YAML stream or a JSON object, valid and with defaults filled in.
func Parse(data []byte) ([]*v1alpha1.Function, error) {
	objects, err := Formats(nil).Parse(data)
	return FunctionsOf(objects), err
}

// Parse returns the objects of a YAML stream or a JSON object.
func (formats Formats) Parse(data []byte) ([]Object, error) {
	text, err := krm.Text(data)
	if err != nil {
		return nil, err
	}
	var objects []Object
	err = eachDocument(text, func(root *yaml.Node) error {
		for _, item := range itemsOf(root) {
			object, err := formats.decode(item)
			if err != nil {
				return err
			}
			objects = append(objects, object)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return objects, nil
}

// eachDocument visits the documents of some YAML, with their aliases expanded, until the first error.
func eachDocument(text []byte, visit func(root *yaml.Node) error) error {
	documents, err := krm.Parse(text)
	if err != nil {
		return err
	}
	var expander krm.Expander
	for _, document := range documents {
		root, err := expander.Expand(document.Content[0])
		if err != nil {
			return err
		}
		if err := visit(root); err != nil {
			return err
		}
	}
	return nil
}

// itemsOf opens the list that kubectl get prints.
func itemsOf(root *yaml.Node) []*yaml.Node {
	if items := krm.Get(root, "items"); strings.HasSuffix(krm.Value(root, "kind"), "List") && items != nil && items.Kind == yaml.SequenceNode {
		return items.Content
	}
	return []*yaml.Node{root}
}
