package starlark

import (
	"bytes"
	"cmp"
	"crypto/md5"  //nolint:gosec // Scripts ask for it by name.
	"crypto/sha1" //nolint:gosec // Scripts ask for it by name.
	"crypto/sha256"
	"encoding/base64"
	"encoding/csv"
	"encoding/hex"
	"fmt"
	"hash"
	"maps"
	"slices"
	"strings"

	"go.starlark.net/lib/json"
	"go.starlark.net/lib/math"
	"go.starlark.net/lib/time"
	"go.starlark.net/starlark"
	"go.starlark.net/starlarkstruct"
	"go.starlark.net/syntax"
	yamlv2 "go.yaml.in/yaml/v2"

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

// A call holds the arguments of a module's function.
type call struct {
	name   string
	args   starlark.Tuple
	kwargs []starlark.Tuple
}

func (c call) unpack(pairs ...any) error {
	return starlark.UnpackArgs(c.name, c.args, c.kwargs, pairs...)
}

type function func(call) (starlark.Value, error)

func (f function) builtin(name string) *starlark.Builtin {
	return starlark.NewBuiltin(name, func(_ *starlark.Thread, _ *starlark.Builtin, args starlark.Tuple, kwargs []starlark.Tuple) (starlark.Value, error) {
		return f(call{name, args, kwargs})
	})
}

func newModule(name string, functions map[string]function) *starlarkstruct.Module {
	members := make(starlark.StringDict, len(functions))
	for member, f := range functions {
		members[member] = f.builtin(name + "." + member)
	}
	return &starlarkstruct.Module{Name: name, Members: members}
}

var krmfnModule = newModule("krmfn", map[string]function{
	"match_gvk": func(c call) (starlark.Value, error) {
		var resource *starlark.Dict
		var apiVersion, kind string
		if err := c.unpack("resource", &resource, "api_version", &apiVersion, "kind", &kind); err != nil {
			return nil, err
		}
		return starlark.Bool(text(resource, "apiVersion") == apiVersion && text(resource, "kind") == kind), nil
	},
	"match_name":      matchMetadata("name"),
	"match_namespace": matchMetadata("namespace"),
})

func matchMetadata(key string) function {
	return func(c call) (starlark.Value, error) {
		var resource *starlark.Dict
		var want string
		if err := c.unpack("resource", &resource, key, &want); err != nil {
			return nil, err
		}
		return starlark.Bool(text(resource, "metadata", key) == want), nil
	}
}

var hashModule = newModule("hash", map[string]function{"md5": digest(md5.New), "sha1": digest(sha1.New), "sha256": digest(sha256.New)})

func digest(newHash func() hash.Hash) function {
	return func(c call) (starlark.Value, error) {
		var data string
		if err := c.unpack("data", &data); err != nil {
			return nil, err
		}
		h := newHash()
		h.Write([]byte(data))
		return starlark.String(hex.EncodeToString(h.Sum(nil))), nil
	}
}

var base64Module = newModule("base64", map[string]function{
	"encode": inBase64(func(e *base64.Encoding, data []byte) ([]byte, error) { return e.AppendEncode(nil, data), nil }),
	"decode": inBase64(func(e *base64.Encoding, data []byte) ([]byte, error) { return e.AppendDecode(nil, data) }),
})

var base64Encodings = map[string]*base64.Encoding{
	"standard": base64.StdEncoding, "standard_raw": base64.RawStdEncoding,
	"url": base64.URLEncoding, "url_raw": base64.RawURLEncoding,
}

func inBase64(code func(*base64.Encoding, []byte) ([]byte, error)) function {
	return func(c call) (starlark.Value, error) {
		var data, name string
		if err := c.unpack("data", &data, "encoding?", &name); err != nil {
			return nil, err
		}
		encoding := base64Encodings[cmp.Or(name, "standard")]
		if encoding == nil {
			return nil, fmt.Errorf("%s: unknown encoding %q; use standard, standard_raw, url or url_raw", c.name, name)
		}
		result, err := code(encoding, []byte(data))
		return starlark.String(result), err
	}
}

// yamlModule uses the older library as the real function does: it reads yes as
// true, and folds long lines.
var yamlModule = newModule("yaml", map[string]function{
	"loads": func(c call) (starlark.Value, error) {
		var source string
		if err := c.unpack("source", &source); err != nil {
			return nil, err
		}
		var v any
		if err := yamlv2.Unmarshal([]byte(source), &v); err != nil {
			return nil, err
		}
		return fromGo(v)
	},
	"dumps": func(c call) (starlark.Value, error) {
		var source starlark.Value
		if err := c.unpack("source", &source); err != nil {
			return nil, err
		}
		v, err := toGo(source, 0)
		if err != nil {
			return nil, err
		}
		data, err := yamlv2.Marshal(v)
		return starlark.String(data), err
	},
})

var csvModule = newModule("csv", map[string]function{"read_all": readCSV, "write_all": writeCSV})

// A character is an argument of one byte. An empty string leaves the default.
type character rune

func (c *character) Unpack(v starlark.Value) error {
	s, ok := v.(starlark.String)
	if !ok || len(s) > 1 {
		return fmt.Errorf("got %s, want one character", v)
	}
	if s != "" {
		*c = character(s[0])
	}
	return nil
}

// lineEnds makes a lone carriage return end a line too.
var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

func readCSV(c call) (starlark.Value, error) {
	var (
		source, skip   = "", 0
		comma, comment = character(','), character(0)
		lazy, trim     bool
		fields         int
	)
	if err := c.unpack("source", &source, "comma?", &comma, "comment?", &comment,
		"lazy_quotes?", &lazy, "trim_leading_space?", &trim, "fields_per_record?", &fields, "skip?", &skip); err != nil {
		return nil, err
	}
	r := csv.NewReader(strings.NewReader(lineEnds.Replace(source)))
	r.Comma, r.Comment, r.LazyQuotes, r.TrimLeadingSpace, r.FieldsPerRecord = rune(comma), rune(comment), lazy, trim, fields
	for range min(skip, len(source)) {
		_, _ = r.Read() // what is skipped need not be valid
	}
	records, err := r.ReadAll()
	rows := make([]starlark.Value, len(records))
	for i, record := range records {
		rows[i] = starlark.NewList(tupleOf(record))
	}
	return starlark.NewList(rows), err
}

func writeCSV(c call) (starlark.Value, error) {
	var source starlark.Value
	comma := character(',')
	if err := c.unpack("source", &source, "comma?", &comma); err != nil {
		return nil, err
	}
	table, err := toGo(source, 0)
	if err != nil {
		return nil, err
	}
	notRows := fmt.Errorf("%s: want a list of lists", c.name)
	rows, ok := table.([]any)
	if !ok {
		return nil, notRows
	}
	records := make([][]string, len(rows))
	for i, row := range rows {
		cells, ok := row.([]any)
		if !ok {
			return nil, notRows
		}
		for _, cell := range cells {
			records[i] = append(records[i], fmt.Sprint(cell))
		}
	}
	var out strings.Builder
	w := csv.NewWriter(&out)
	w.Comma = rune(comma)
	err = w.WriteAll(records)
	return starlark.String(out.String()), err
}
