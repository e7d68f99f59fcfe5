package starlark

import (
	"cmp"
	"crypto/md5"  //nolint:gosec // Scripts ask for it by name.
	"crypto/sha1" //nolint:gosec // Scripts ask for it by name.
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"hash"

	"go.starlark.net/starlark"
	"go.starlark.net/starlarkstruct"
	yamlv2 "go.yaml.in/yaml/v2"
)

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
