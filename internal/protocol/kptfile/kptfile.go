// Package kptfile reads the pipeline of a kpt package from its Kptfile, and refuses what kpt refuses there. It knows no other
// file of the package, and runs nothing.
package kptfile

import (
	"cmp"
	"fmt"
	"path"
	"path/filepath"
	"strings"

	"github.com/Masterminds/semver/v3"
	"github.com/distribution/reference"
	"github.com/google/shlex"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

// Name is the name of the file, and the kind of its resource.
const Name = "Kptfile"

const apiVersion = "kpt.dev/v1"

// A Kptfile is what rendering needs of the file.
type Kptfile struct {
	// Functions has the mutators, and then the validators.
	Functions []Function
	// TopDown runs a package's pipeline before those of its subpackages. It counts only in the outermost Kptfile.
	TopDown bool
	// SaveOnFailure keeps what the functions before a failed one did. It counts only in the outermost Kptfile.
	SaveOnFailure bool
}

// A Function is one step of a pipeline.
type Function struct {
	// Image has any tag field applied to it. Either it or Exec is set.
	Image string `yaml:"image"`
	Exec  string `yaml:"exec"`
	// Command is the words of Exec.
	Command []string `yaml:"-"`
	// ConfigPath is inside the package by its spelling. At most one of it and ConfigMap is set.
	ConfigPath    string            `yaml:"configPath"`
	ConfigMap     map[string]string `yaml:"configMap"`
	krm.Selection `yaml:",inline"`
	// IsValidator means that the function's output is not used.
	IsValidator bool `yaml:"-"`

	file  string
	node  *yaml.Node
	field string // such as pipeline.mutators[0]
}

// String returns the image or the command, as written.
func (f *Function) String() string { return cmp.Or(f.Image, f.Exec) }

// Place returns the Kptfile and the line where the function begins.
func (f *Function) Place() string { return fmt.Sprintf("%s: line %d", f.file, f.node.Line) }

// Fault returns an error about one of the function's fields, with its line and value. cause completes "FIELD is VALUE, which".
func (f *Function) Fault(key, cause, fix string) error {
	value := krm.Get(f.node, key)
	return fault(value, fmt.Sprintf("%s.%s is %.200q, which %s", f.field, key, value.Value, cause), fix)
}

func fault(at *yaml.Node, cause, fix string) error {
	return &krm.SyntaxError{Line: at.Line, Cause: cause, Fix: fix}
}

// Parse reads the content of the Kptfile that the user knows as file. Its errors have a line, and leave that name to the caller.
func Parse(file string, data []byte) (*Kptfile, error) {
	docs, err := krm.Parse(data)
	switch {
	case err != nil:
		return nil, err
	case len(docs) == 0:
		return nil, &krm.SyntaxError{Cause: "the file is empty", Fix: "give it apiVersion: " + apiVersion + ", kind: Kptfile and a metadata.name"}
	case len(docs) > 1:
		return nil, fault(docs[1].Content[0], "a second YAML document begins", "move it to a file of its own")
	}
	root, err := new(krm.Expander).Expand(docs[0].Content[0])
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(checkType(root), schema.check(root, "")); err != nil {
		return nil, err
	}

	isSet := func(key string) bool { return strings.EqualFold(krm.Annotation(root, key), "true") }
	k := &Kptfile{TopDown: isSet("kpt.dev/bfs-rendering"), SaveOnFailure: isSet("kpt.dev/save-on-render-failure")}
	for _, list := range []string{"mutators", "validators"} {
		for i, n := range krm.Elements(krm.Get(root, "pipeline", list)) {
			f := Function{file: file, node: n, field: fmt.Sprintf("pipeline.%s[%d]", list, i), IsValidator: list == "validators"}
			if err := f.decode(); err != nil {
				return nil, err
			}
			k.Functions = append(k.Functions, f)
		}
	}
	return k, nil
}

func checkType(root *yaml.Node) error {
	switch ref := krm.RefOf(root); {
	case ref.Kind != Name:
		return fault(cmp.Or(krm.Get(root, "kind"), root), fmt.Sprintf("kind is %.60q", ref.Kind), "write kind: "+Name)
	case strings.HasPrefix(ref.APIVersion, "kpt.dev/v1alpha"):
		return fault(krm.Get(root, "apiVersion"), fmt.Sprintf("apiVersion is %.60q, which kpt no longer reads", ref.APIVersion),
			"migrate the package to "+apiVersion)
	case ref.APIVersion != apiVersion:
		return fault(cmp.Or(krm.Get(root, "apiVersion"), root), fmt.Sprintf("apiVersion is %.60q", ref.APIVersion), "write apiVersion: "+apiVersion)
	}
	return nil
}

// decode fills f in from its node, which fits the schema.
func (f *Function) decode() (err error) {
	if err := f.node.Decode(f); err != nil {
		return fault(f.node, f.field+" has a value that does not fit its YAML tag", "remove the tag")
	}
	switch {
	case f.Image == "" && f.Exec == "":
		return fault(f.node, f.field+" names no function", "give it an image or an exec")
	case f.Image != "" && f.Exec != "":
		return fault(f.node, f.field+" has both image and exec", `remove one, or put "- " before the second to make it a step of its own`)
	case f.ConfigPath != "" && len(f.ConfigMap) > 0:
		return fault(f.node, f.field+" has both configMap and configPath", "remove one")
	case f.ConfigPath != "" && !filepath.IsLocal(filepath.FromSlash(f.ConfigPath)):
		return f.Fault("configPath", "is outside the package", "copy the file into the package, and write its path from the Kptfile's folder")
	case f.ConfigPath != "":
		f.ConfigPath = path.Clean(f.ConfigPath)
	}
	if f.Image != "" {
		return f.resolveImage()
	}
	if f.Command, err = shlex.Split(f.Exec); err != nil || len(f.Command) == 0 {
		return f.Fault("exec", "is not a command", "write a program and its arguments, and close each quote")
	}
	return nil
}

// resolveImage checks the image, and lets the field tag replace its tag or digest.
func (f *Function) resolveImage() error {
	parsed, _ := reference.Parse(f.Image)
	named, ok := parsed.(reference.Named)
	if !ok {
		return f.Fault("image", "is not the name of an image", "write REPOSITORY:TAG in lower case, or use exec for a program")
	}
	tag := krm.Value(f.node, "tag")
	if tag == "" {
		return nil
	}
	if _, err := semver.NewConstraint(tag); err != nil && reference.TagRegexp.FindString(tag) != tag {
		return f.Fault("tag", "is neither a tag nor a range of versions", `write one such as v0.4.1 or "~0.4"`)
	}
	f.Image = named.Name() + ":" + tag
	return nil
}
