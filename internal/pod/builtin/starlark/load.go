package starlark

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.starlark.net/lib/json"
	"go.starlark.net/lib/math"
	"go.starlark.net/lib/time"
	"go.starlark.net/starlark"
	"go.starlark.net/starlarkstruct"
	"go.starlark.net/syntax"

	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

// modules are shared by all scripts, none of which can change one.
var modules = map[string]*starlarkstruct.Module{
	"encoding/base64.star": base64Module,
	"encoding/csv.star":    csvModule,
	"encoding/json.star":   json.Module,
	"encoding/yaml.star":   yamlModule,
	"hash.star":            hashModule,
	"krmfn.star":           krmfnModule,
	"math.star":            math.Module,
	"re.star":              newReModule(false),
	"time.star":            time.Module,
}

// imageOnly are the other modules of the real image.
var imageOnly = []string{"bsoup.star", "geo.star", "html.star", "http.star", "xlsx.star", "zipfile.star"}

// maxInspected bounds the script that NeedsImage parses outside any sandbox.
const maxInspected = 256 << 10

func load(modules map[string]*starlarkstruct.Module, path string, o *origins) (starlark.StringDict, error) {
	module := modules[path]
	switch {
	case slices.Contains(imageOnly, path):
		name := strings.Replace(strings.TrimSuffix(path, ".star"), "zipfile", "ZipFile", 1)
		return starlark.StringDict{name: absentModule{starlark.None, name}}, nil
	case module == nil:
		return nil, fmt.Errorf("there is no such module; use one of %s", strings.Join(slices.Sorted(maps.Keys(modules)), ", "))
	case module.Name == json.Module.Name:
		module = o.follow(module, "encode", "decode")
	case module == yamlModule:
		module = o.follow(module, "dumps", "loads")
	}
	return starlark.StringDict{module.Name: module}, nil
}

// An absentModule stands for one of imageOnly. A script that only loads it runs as
// it does in the image, and one that uses it fails.
type absentModule struct {
	starlark.Value
	name string
}

func (m absentModule) Name() string       { return m.name }
func (absentModule) Truth() starlark.Bool { return true }
func (absentModule) AttrNames() []string  { return nil }

func (m absentModule) Attr(string) (starlark.Value, error) {
	return nil, fmt.Errorf("only the real starlark image has the module %s; to run that, use --backend docker or kubernetes", m.name)
}

func (m absentModule) CallInternal(*starlark.Thread, starlark.Tuple, []starlark.Tuple) (starlark.Value, error) {
	return m.Attr("")
}

// NeedsImage reports whether the script in a ResourceList loads a module that
// only the real image has. It runs nothing, and parses only an input that
// spells out the name of such a module.
func NeedsImage(input []byte) bool {
	if !slices.ContainsFunc(imageOnly, func(path string) bool { return bytes.Contains(input, []byte(path)) }) {
		return false
	}
	script, err := parseConfig(krm.ParseConfig(input))
	if err != nil {
		return false
	}
	if len(script.source) > maxInspected {
		return true // the image can run it either way
	}
	file, err := dialect.Parse(script.name, script.source, 0)
	return err == nil && slices.ContainsFunc(file.Stmts, func(stmt syntax.Stmt) bool {
		load, ok := stmt.(*syntax.LoadStmt)
		return ok && slices.Contains(imageOnly, load.ModuleName())
	})
}
