package fission_test

import (
	"cmp"
	"strings"

	"github.com/fnfleet/fnfleet/internal/function/definition"
)

// object returns a resource whose spec has these lines, the first of them on line 5.
func object(kind, metadata string, spec ...string) string {
	return "apiVersion: fission.io/v1\nkind: " + kind + "\nmetadata: {name: " + metadata + "}\nspec:\n  " + strings.Join(spec, "\n  ") + "\n"
}

// specs are the three resources of one function, a file each. A field holds lines of a spec, with "\n" between them.
type specs struct {
	// function is from line 7 on.
	function string
	// version is on line 5 and defaults to 3, runtime on line 6, and environment from line 7 on.
	version, runtime, environment string
	// code is from line 6 on, and defaults to a literal.
	code string
}

const literal = "deployment: {type: literal, literal: Y29kZQ==}"

func (s specs) files() []definition.File {
	lines := func(text string) []string { return strings.Split(text, "\n") }
	return []definition.File{
		{Path: "fn.yaml", Content: object("Function", "fn", lines("environment: {name: node}\npackage: {packageref: {name: code}}\n"+s.function)...)},
		{Path: "env.yaml", Content: object("Environment", "node", lines("version: "+cmp.Or(s.version, "3")+"\nruntime: {image: node-env, "+s.runtime+"}\n"+s.environment)...)},
		{Path: "pkg.yaml", Content: object("Package", "code", lines("environment: {name: node}\n"+cmp.Or(s.code, literal))...)},
	}
}

func executor(name, fields string) string {
	return "InvokeStrategy: {StrategyType: execution, ExecutionStrategy: {ExecutorType: " + name + ", " + fields + "}}\n"
}

// image returns a function of the container executor, whose container has fields, and whose spec more lines.
func image(fields string, lines ...string) []definition.File {
	spec := []string{executor("container", ""), "podspec:", "  containers: [{name: fn, image: web, " + fields + "}]"}
	return []definition.File{{Path: "fn.yaml", Content: object("Function", "fn", append(spec, lines...)...)}}
}
