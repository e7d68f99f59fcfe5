package starlark

import (
	"fmt"
	"slices"
	"strings"

	"go.starlark.net/starlark"
	"go.starlark.net/syntax"
)

// Starlark has gained operators and methods since the image v0.5.0 was built, and
// a script that uses one must fail here as it does there. The interpreter has no
// option for that. So each operand that could be such a use is passed through a
// guard, which looks at its type when the script runs.

// The guards' names have spaces, so that no script can name or shadow them.
const (
	notSet          = "not a set"
	notBytes        = "not bytes"
	setIntersection = "set intersection"
	formatString    = "format string"
)

var guards = starlark.StringDict{
	notSet:          refuse[*starlark.Set](notSet, "a set has only |, &, ^, == and union with one argument"),
	notBytes:        refuse[starlark.Bytes](notBytes, "bytes cannot be added"),
	setIntersection: guard(setIntersection, func(set *starlark.Set) (starlark.Value, error) { return intersected{set}, nil }),
	formatString:    guard(formatString, func(s starlark.String) (starlark.Value, error) { return format{s}, nil }),
}

// guard returns a function that gives a value of the type T to handle, and returns any other as it is.
func guard[T starlark.Value](name string, handle func(T) (starlark.Value, error)) *starlark.Builtin {
	return function(func(c call) (starlark.Value, error) {
		if v, is := c.args[0].(T); is {
			return handle(v)
		}
		return c.args[0], nil
	}).builtin(name)
}

func refuse[T starlark.Value](name, rule string) *starlark.Builtin {
	return guard(name, func(T) (starlark.Value, error) { return nil, errNewer(rule) })
}

func errNewer(rule string) error {
	return fmt.Errorf("in v0.5.0 %s; for today's Starlark, call starlark with no tag", rule)
}

// rightGuards has the guard of each operator's right operand.
var rightGuards = map[syntax.Token]string{
	syntax.MINUS: notSet, syntax.MINUS_EQ: notSet, syntax.LT: notSet, syntax.LE: notSet, syntax.GT: notSet, syntax.GE: notSet,
	syntax.PLUS: notBytes, syntax.PLUS_EQ: notBytes,
	syntax.AMP: setIntersection, syntax.AMP_EQ: setIntersection,
}

var newSetMethods = []string{
	"add", "clear", "difference", "discard", "intersection", "issubset", "issuperset", "pop", "remove", "symmetric_difference", "update",
}

// restrictToV050 puts the guards into a parsed script. A script that cannot make a
// set, or bytes, gets no guards for that type.
func restrictToV050(file *syntax.File) {
	needed := map[string]bool{formatString: true}
	var nodes []syntax.Node
	syntax.Walk(file, func(n syntax.Node) bool {
		nodes = append(nodes, n)
		switch n := n.(type) {
		case *syntax.Ident:
			needed[notSet] = needed[notSet] || n.Name == "set"
			needed[notBytes] = needed[notBytes] || n.Name == "bytes"
		case *syntax.Literal:
			needed[notBytes] = needed[notBytes] || n.Token == syntax.BYTES
		}
		return true
	})
	needed[setIntersection] = needed[notSet]

	wrap := func(operand *syntax.Expr, name string) {
		if start, end := (*operand).Span(); needed[name] {
			*operand = &syntax.CallExpr{Fn: &syntax.Ident{NamePos: start, Name: name}, Lparen: start, Args: []syntax.Expr{*operand}, Rparen: end}
		}
	}
	for _, n := range nodes {
		switch n := n.(type) {
		case *syntax.BinaryExpr:
			switch {
			case n.Op == syntax.PERCENT:
				wrap(&n.X, formatString)
			case !endsInLiteral(n.X) || !endsInLiteral(n.Y): // the compiler joins literals, and always has
				wrap(&n.Y, rightGuards[n.Op])
			}
		case *syntax.AssignStmt:
			wrap(&n.RHS, rightGuards[n.Op])
		case *syntax.DotExpr:
			if slices.Contains(newSetMethods, n.Name.Name) {
				wrap(&n.X, notSet)
			}
		case *syntax.CallExpr:
			if method, ok := n.Fn.(*syntax.DotExpr); ok && method.Name.Name == "union" && len(n.Args) != 1 {
				wrap(&method.X, notSet)
			}
		}
	}
}

// endsInLiteral reports whether the last term of a sum is a literal.
func endsInLiteral(e syntax.Expr) bool {
	if sum, ok := e.(*syntax.BinaryExpr); ok && sum.Op == syntax.PLUS {
		e = sum.Y
	}
	_, ok := e.(*syntax.Literal)
	return ok
}

// A format is a string on the left of %. In v0.5.0 it must use a dict that it is given.
type format struct{ starlark.Value }

func (f format) Binary(op syntax.Token, values starlark.Value, _ starlark.Side) (starlark.Value, error) {
	if _, isDict := values.(*starlark.Dict); isDict && !strings.Contains(strings.ReplaceAll(string(f.Value.(starlark.String)), "%%", ""), "%") {
		return nil, errNewer("a format must use the dict that it is given")
	}
	return starlark.Binary(op, f.Value, values)
}

// intersected is the right operand of &. The result has the order of the smaller set, as in v0.5.0.
type intersected struct{ *starlark.Set }

func (y intersected) Binary(_ syntax.Token, left starlark.Value, _ starlark.Side) (starlark.Value, error) {
	small, ok := left.(*starlark.Set)
	if !ok {
		return nil, nil
	}
	large := y.Set
	if small.Len() > large.Len() {
		small, large = large, small
	}
	elements := small.Iterate()
	defer elements.Done()
	return large.Intersection(elements)
}
