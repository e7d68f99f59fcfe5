package starlark

import (
	"cmp"
	"maps"
	"regexp"
	"slices"

	"go.starlark.net/starlark"
	"go.starlark.net/starlarkstruct"
)

// reMethods only look like Python's. They give what the real function's do,
// and like those they ignore flags and count.
var reMethods = map[string]func(unpack unpackRegexp) (starlark.Value, error){
	"search": onString(func(re *regexp.Regexp, s string) starlark.Value {
		span := re.FindStringIndex(s)
		if span == nil {
			return starlark.None
		}
		return starlark.NewList([]starlark.Value{starlark.MakeInt(span[0]), starlark.MakeInt(span[1])})
	}),
	"match": onString(func(re *regexp.Regexp, s string) starlark.Value {
		var matches []starlark.Value
		for _, groups := range re.FindAllStringSubmatch(s, -1) {
			matches = append(matches, tupleOf(groups))
		}
		return starlark.NewList(matches)
	}),
	"findall": onString(func(re *regexp.Regexp, s string) starlark.Value { return tupleOf(re.FindAllString(s, -1)) }),
	"split": func(unpack unpackRegexp) (starlark.Value, error) {
		var s string
		var parts int
		re, err := unpack("string", &s, "maxsplit?", &parts)
		if err != nil {
			return nil, err
		}
		return tupleOf(re.Split(s, cmp.Or(parts, -1))), nil
	},
	"sub": func(unpack unpackRegexp) (starlark.Value, error) {
		var replacement, s string
		re, err := unpack("repl", &replacement, "string", &s, "count?", new(int))
		if err != nil {
			return nil, err
		}
		return starlark.String(re.ReplaceAllString(s, replacement)), nil
	},
}

// An unpackRegexp reads a method's own arguments, and returns the pattern that
// came before them or that the method belongs to.
type unpackRegexp func(pairs ...any) (*regexp.Regexp, error)

func onString(f func(*regexp.Regexp, string) starlark.Value) func(unpackRegexp) (starlark.Value, error) {
	return func(unpack unpackRegexp) (starlark.Value, error) {
		var s string
		re, err := unpack("string", &s)
		if err != nil {
			return nil, err
		}
		return f(re, s), nil
	}
}

var reModule = func() *starlarkstruct.Module {
	functions := map[string]function{"compile": func(c call) (starlark.Value, error) {
		re, err := c.unpackPattern()
		return pattern{re}, err
	}}
	for name, method := range reMethods {
		functions[name] = func(c call) (starlark.Value, error) { return method(c.unpackPattern) }
	}
	return newModule("re", functions)
}()

func (c call) unpackPattern(pairs ...any) (*regexp.Regexp, error) {
	var expr string
	if err := c.unpack(slices.Concat([]any{"pattern", &expr}, pairs, []any{"flags?", new(int)})...); err != nil {
		return nil, err
	}
	return regexp.Compile(expr)
}

// A pattern is what re.compile returns.
type pattern struct{ re *regexp.Regexp }

func (p pattern) String() string        { return p.re.String() }
func (pattern) Type() string            { return "regexp" }
func (pattern) Freeze()                 {}
func (p pattern) Truth() starlark.Bool  { return p.String() != "" }
func (p pattern) Hash() (uint32, error) { return starlark.String(p.String()).Hash() }
func (pattern) AttrNames() []string     { return slices.Sorted(maps.Keys(reMethods)) }

func (p pattern) Attr(name string) (starlark.Value, error) {
	method := reMethods[name]
	if method == nil {
		return nil, nil
	}
	return function(func(c call) (starlark.Value, error) {
		return method(func(pairs ...any) (*regexp.Regexp, error) {
			return p.re, c.unpack(append(pairs, "flags?", new(int))...)
		})
	}).builtin(name), nil
}

func tupleOf(texts []string) starlark.Tuple {
	tuple := make(starlark.Tuple, len(texts))
	for i, s := range texts {
		tuple[i] = starlark.String(s)
	}
	return tuple
}
