package kptfile

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

// A shape is what a value of a Kptfile may be, besides null. The whole file is checked, as kpt checks it, because a field that is
// misspelt or wrongly indented would otherwise drop a function or its selector without a word.
type shape struct {
	kind   yaml.Kind         // 0 for any
	fields map[string]*shape // of a mapping with fixed keys
	each   *shape            // of the elements of a list, or the values of any other mapping
}

type fields = map[string]*shape

// object is a mapping with the named text fields, and the others.
func object(texts string, others fields) *shape {
	s := &shape{kind: yaml.MappingNode, fields: fields{}}
	for name := range strings.FieldsSeq(texts) {
		s.fields[name] = text
	}
	maps.Copy(s.fields, others)
	return s
}

func listOf(each *shape) *shape { return &shape{kind: yaml.SequenceNode, each: each} }

var (
	text    = &shape{kind: yaml.ScalarNode}
	textMap = &shape{kind: yaml.MappingNode, each: text}

	labelled  = fields{"labels": textMap, "annotations": textMap}
	selectors = listOf(object("apiVersion kind name namespace", labelled))
	functions = listOf(object("image tag exec name configPath", fields{"configMap": textMap, "selectors": selectors, "exclude": selectors}))

	schema = object("apiVersion kind", fields{
		"metadata": object("name namespace", labelled),
		"pipeline": object("", fields{"mutators": functions, "validators": functions}),
		"info": object("site license licenseFile description man", fields{
			"emails": listOf(text), "keywords": listOf(text), "readinessGates": listOf(object("conditionType", nil)),
		}),
		"upstream": object("type updateStrategy", fields{"git": object("repo directory ref", nil)}),
		"upstreamLock": object("type", fields{
			"git": object("repo directory ref commit", nil), "generic": object("storeID resourceID resourceVersion", nil),
		}),
		"inventory": object("name namespace inventoryID", labelled),
		"status":    {}, // kpt and Porch write it, and add to it with their releases
	})

	kindNames = map[yaml.Kind]string{yaml.ScalarNode: "plain text", yaml.MappingNode: "a mapping", yaml.SequenceNode: "a list"}
	kindFixes = map[yaml.Kind]string{
		yaml.ScalarNode:   "write one value, in quotes if it has brackets or a colon",
		yaml.MappingNode:  `write it as "key: value" lines`,
		yaml.SequenceNode: `put "- " before each element`,
	}
)

// check fails for the first value at or below n that does not have its shape. field is the path of n.
func (s *shape) check(n *yaml.Node, field string) error {
	if s.kind == 0 || krm.IsNull(n) {
		return nil
	}
	if n.Kind != s.kind {
		return fault(n, fmt.Sprintf("%s is %s, not %s", field, kindNames[n.Kind], kindNames[s.kind]), kindFixes[s.kind])
	}
	for i, element := range krm.Elements(n) {
		if err := s.each.check(element, fmt.Sprintf("%s[%d]", field, i)); err != nil {
			return err
		}
	}
	for i := 0; krm.IsMapping(n) && i < len(n.Content); i += 2 {
		key := n.Content[i]
		value := cmp.Or(s.fields[key.Value], s.each)
		if value == nil {
			return fault(key, fmt.Sprintf("%s has the unknown field %.60q", cmp.Or(field, "the file"), key.Value),
				"check its indentation, or use one of "+strings.Join(slices.Sorted(maps.Keys(s.fields)), ", "))
		}
		if err := value.check(n.Content[i+1], strings.TrimPrefix(field+"."+key.Value, ".")); err != nil {
			return err
		}
	}
	return nil
}
