package starlark

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"go.starlark.net/starlark"
	"go.starlark.net/starlarkstruct"
)

// reMethods have the names of Python's, but return what the image's do, which often differs.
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
		p, err := unpack("string", &s, "maxsplit?", &parts)
		if err != nil {
			return nil, err
		}
		return tupleOf(p.re.Split(s, cmp.Or(parts, -1))), nil
	},
	"sub": func(unpack unpackRegexp) (starlark.Value, error) {
		var replacement, s string
		var count int
		p, err := unpack("repl", &replacement, "string", &s, "count?", &count)
		if err != nil {
			return nil, err
		}
		if p.lenient || count <= 0 {
			count = -1
		}
		var out []byte
		end := 0
		for _, match := range p.re.FindAllStringSubmatchIndex(s, count) {
			out, end = p.re.ExpandString(append(out, s[end:match[0]]...), replacement, s, match), match[1]
		}
		return starlark.String(string(out) + s[end:]), nil
	},
}

// An unpackRegexp reads a method's own arguments, and returns the pattern that
// came before them or that the method belongs to.
type unpackRegexp func(pairs ...any) (pattern, error)

func onString(f func(*regexp.Regexp, string) starlark.Value) func(unpackRegexp) (starlark.Value, error) {
	return func(unpack unpackRegexp) (starlark.Value, error) {
		var s string
		p, err := unpack("string", &s)
		if err != nil {
			return nil, err
		}
		return f(p.re, s), nil
	}
}

// newReModule returns the module. A lenient one ignores flags and count, as the image does.
func newReModule(lenient bool) *starlarkstruct.Module {
	unpacker := func(c call) unpackRegexp {
		return func(pairs ...any) (p pattern, err error) {
			var expr string
			p.lenient = lenient
			if err = p.unpack(c, slices.Concat([]any{"pattern", &expr}, pairs)); err == nil {
				p.re, err = regexp.Compile(expr)
			}
			return p, err
		}
	}
	functions := map[string]function{"compile": func(c call) (starlark.Value, error) { return unpacker(c)() }}
	for name, method := range reMethods {
		functions[name] = func(c call) (starlark.Value, error) { return method(unpacker(c)) }
	}
	return newModule("re", functions)
}

// A pattern is what re.compile returns.
type pattern struct {
	re      *regexp.Regexp
	lenient bool
}

// unpack reads the arguments of a call, which may end with flags.
func (p pattern) unpack(c call, pairs []any) error {
	var flags int
	if err := c.unpack(append(pairs, "flags?", &flags)...); err != nil || flags == 0 || p.lenient {
		return err
	}
	return fmt.Errorf("%s: flags are not supported; put them in the pattern, such as (?i) to ignore case", c.name)
}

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
		return method(func(pairs ...any) (pattern, error) { return p, p.unpack(c, pairs) })
	}).builtin(name), nil
}

func tupleOf(texts []string) starlark.Tuple {
	tuple := make(starlark.Tuple, len(texts))
	for i, s := range texts {
		tuple[i] = starlark.String(s)
	}
	return tuple
}
