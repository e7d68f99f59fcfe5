// Package definition reads and validates definitions as people write them: Functions, and other projects' objects that
// stand for functions. Every error is one line that says where the mistake is and how to fix it. The package stores nothing,
// and knows no other project's format: the packages under internal/convert supply those as [Formats].
package definition

import (
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/xrash/smetrics"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

// StandardInput is the path of definitions that came through a pipe.
const StandardInput = "standard input"

// File is a definition file that has been read.
type File struct {
	Path, Content string
	// InFolder is true if the user named the file's folder and not the file, which may then be another tool's.
	InFolder bool
}

// Read reads a file, or the visible YAML and JSON files directly inside a folder.
func Read(path string) ([]File, error) {
	paths := []string{path}
	info, err := os.Stat(path)
	isFolder := err == nil && info.IsDir()
	if isFolder {
		if paths, err = listFiles(path); err != nil {
			return nil, fmt.Errorf("cannot read definitions: %w", err)
		}
	}
	files := make([]File, len(paths))
	for i, path := range paths {
		content, err := os.ReadFile(path) //nolint:gosec // the user names it
		if err != nil {
			return nil, problem.Errorf(problem.InvalidArgument, "cannot read definitions: %w", err).WithFix("name a YAML file or a folder of them")
		}
		files[i] = File{Path: path, Content: string(content), InFolder: isFolder}
	}
	return files, nil
}

func listFiles(dir string) ([]string, error) {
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

// ParseFiles returns the objects of files, which may refer to each other.
func (formats Formats) ParseFiles(files []File) ([]Object, error) {
	read, err := formats.read(files...)
	if err != nil {
		return nil, err
	}
	var all []Object
	definedIn, byName := map[string]string{}, map[string]*v1alpha1.Function{}
	for _, d := range read {
		for _, f := range d.Functions {
			if first, ok := definedIn[f.Name]; ok {
				return nil, d.locate("metadata.name", Conflict(f, first))
			}
			// A cycle shows at the last of its pipelines.
			if err := CheckSteps(f, anyFunction(byName)); err != nil {
				return nil, d.locate("spec.steps", err)
			}
			definedIn[f.Name], byName[f.Name] = "in "+d.file, f
			if origin := OriginOf(f); origin != "" {
				definedIn[f.Name] = "by " + origin + " in " + d.file
			}
			if err := makePathsAbsolute(&f.Spec, filepath.Dir(d.file)); err != nil {
				return nil, inFile(d.file, err)
			}
		}
		all = append(all, d.Object)
	}
	return all, nil
}

// makePathsAbsolute resolves relative paths against dir, the definition's folder. A command that refers to nothing
// in dir keeps its pod's own working folder, so that it can run on a machine that lacks dir.
func makePathsAbsolute(spec *v1alpha1.FunctionSpec, dir string) (err error) {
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

// Parse returns the objects that define functions in a YAML stream or a JSON object. The notes of [Auxiliary] objects
// are added to the first one.
func (formats Formats) Parse(data []byte) ([]Object, error) {
	read, err := formats.read(File{Content: string(data)})
	var (
		objects []Object
		notes   []string
	)
	for _, d := range read {
		if _, auxiliary := d.Value.(Auxiliary); auxiliary {
			notes = append(notes, d.Notes...)
		} else {
			objects = append(objects, d.Object)
		}
	}
	if len(objects) > 0 {
		objects[0].Notes = append(objects[0].Notes, notes...)
	}
	return objects, err
}

func (formats Formats) read(files ...File) ([]*document, error) {
	var (
		read    []*document
		skipped []string
	)
	for _, file := range files {
		text, err := krm.Text([]byte(file.Content))
		if err != nil {
			return nil, inFile(file.Path, err)
		}
		err = eachDocument(text, func(root *yaml.Node) error {
			for _, item := range itemsOf(root) {
				if file.InFolder && formats.isAnotherTools(item) {
					if note := skipNote(file.Path, item); note != "" {
						skipped = append(skipped, note)
					}
					continue
				}
				d, err := formats.decode(item)
				if err != nil {
					return err
				}
				d.file, read = file.Path, append(read, d)
			}
			return nil
		})
		if err != nil {
			return nil, inFile(file.Path, err)
		}
	}
	if err := convert(read); err != nil {
		return nil, err
	}
	if len(read) > 0 {
		read[0].Notes = append(read[0].Notes, skipped...)
	}
	return read, nil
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

// itemsOf returns the items of a list as kubectl get prints it, or else the document itself.
func itemsOf(root *yaml.Node) []*yaml.Node {
	items := krm.Get(root, "items")
	if strings.HasSuffix(krm.Value(root, "kind"), "List") && items != nil && items.Kind == yaml.SequenceNode {
		return items.Content
	}
	return []*yaml.Node{root}
}

// isAnotherTools reports whether a document is plainly not meant for the fleet, so that a folder of definitions may
// hold it. Anything that could be a mistyped definition is not: skipping that would silently remove a function.
func (formats Formats) isAnotherTools(root *yaml.Node) bool {
	meta := metav1.TypeMeta{APIVersion: krm.Value(root, "apiVersion"), Kind: krm.Value(root, "kind")}
	if meta.APIVersion == "" && meta.Kind == "" {
		return krm.Get(root, "metadata") == nil && krm.Get(root, "spec") == nil
	}
	own := metav1.TypeMeta{APIVersion: v1alpha1.APIVersion, Kind: v1alpha1.FunctionKind}
	if strings.Contains(strings.ToLower(meta.APIVersion), "fnfleet") || isNear(groupOf(meta), groupOf(own)) || resembles(meta, own) {
		return false
	}
	if meta.Kind == own.Kind && path.Base(meta.APIVersion) == path.Base(own.APIVersion) {
		return false
	}
	for known := range formats {
		if resembles(meta, known) {
			return false
		}
	}
	return true
}

// resembles reports whether meta is known, or could be a typo of it. A real group other than the known one, such
// as that of Crossplane's Function, marks another kind of the same name.
func resembles(meta, known metav1.TypeMeta) bool {
	sameGroup := known.APIVersion != "" && isNear(groupOf(meta), groupOf(known))
	if meta.Kind == "" {
		return sameGroup
	}
	return isNear(meta.Kind, known.Kind) && (sameGroup || !strings.Contains(groupOf(meta), "."))
}

func groupOf(meta metav1.TypeMeta) string {
	group, _, _ := strings.Cut(meta.APIVersion, "/")
	return group
}

// isNear reports whether two words differ by at most two letters, in any case.
func isNear(a, b string) bool {
	return smetrics.WagnerFischer(strings.ToLower(a), strings.ToLower(b), 1, 1, 1) <= 2
}

// skipNote tells the user that another tool's resource was not applied. It returns "" for a document that no
// tool would apply: a kustomization, a Kptfile, or settings with no kind.
func skipNote(file string, root *yaml.Node) string {
	ref := krm.RefOf(root)
	if ref.Name == "" || ref.Kind == "" || ref.Kind == "Kptfile" || ref.Group() == "kustomize.config.k8s.io" {
		return ""
	}
	subject := strings.Join(strings.Fields(ref.String()), " ")
	return place(file, root.Line) + subject + " is skipped, as it defines no function; apply it with kubectl if the functions need it"
}
