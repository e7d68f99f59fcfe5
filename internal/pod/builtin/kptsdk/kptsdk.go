// Package kptsdk reads resources by the rules of the Go SDK for kpt functions of May 2022, which is in each image that a
// built-in stands in for. A stand-in must fail where its image does, and many of those failures are the SDK's: it follows
// no alias, and takes no number for a string. The package edits no values, and needs nodes with their aliases as written.
package kptsdk

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

// ErrAlias means that a path leads to or through an alias, which ends the image's process.
var ErrAlias = errors.New("is an alias, which the image cannot read; write the value out, or call the built-in with no tag")

// Get returns the node at a path of keys, or nil. It fails on an alias, and if
// what comes before the last key is there but is no mapping.
func Get(n *yaml.Node, path ...string) (*yaml.Node, error) {
	for i, key := range path {
		if !krm.IsMapping(n) {
			return nil, fmt.Errorf("%s is not a mapping; fill it in or remove it", strings.Join(path[:i], "."))
		}
		var value *yaml.Node
		for j := 0; j < len(n.Content) && value == nil; j += 2 {
			if n.Content[j].Kind == yaml.ScalarNode && n.Content[j].Value == key {
				value = n.Content[j+1]
			}
		}
		if n = value; n == nil {
			return nil, nil
		}
		if n.Kind == yaml.AliasNode {
			return nil, fmt.Errorf("%s %w", strings.Join(path[:i+1], "."), ErrAlias)
		}
	}
	return n, nil
}

// String returns the string at a path of keys, or "" if it is missing. It fails
// as [Get] does, and on a value of another type, null included.
func String(n *yaml.Node, path ...string) (string, error) {
	value, err := Get(n, path...)
	switch {
	case value == nil:
		return "", err
	case !IsString(value):
		return "", fmt.Errorf("%s is not a string; quote it, or fill it in", strings.Join(path, "."))
	}
	return value.Value, nil
}

// IsString reports whether n is there and is a string.
func IsString(n *yaml.Node) bool {
	return n != nil && n.Kind == yaml.ScalarNode && n.ShortTag() == yaml.NodeTagString
}

// Optional is [String] for the fields in which a value of the wrong type counts as missing.
func Optional(n *yaml.Node, path ...string) (string, error) {
	value, err := String(n, path...)
	if !errors.Is(err, ErrAlias) {
		return value, nil
	}
	return "", err
}

// RefOf returns the identity of a resource.
func RefOf(resource *yaml.Node) (krm.Ref, error) {
	var (
		ref  krm.Ref
		errs [4]error
	)
	ref.APIVersion, errs[0] = Optional(resource, "apiVersion")
	ref.Kind, errs[1] = Optional(resource, "kind")
	ref.Name, errs[2] = Optional(resource, "metadata", "name")
	ref.Namespace, errs[3] = Optional(resource, "metadata", "namespace")
	for _, err := range errs {
		if err != nil {
			return ref, fmt.Errorf("%q: %w", krm.RefOf(resource), err)
		}
	}
	return ref, nil
}

// CheckSortable fails if the SDK could not sort the items of an output by their identities.
func CheckSortable(items []*yaml.Node) error {
	if len(items) < 2 {
		return nil
	}
	for _, item := range items {
		if _, err := RefOf(item); err != nil {
			return err
		}
	}
	return nil
}

// CheckAlone fails if n cannot be written out and parsed by itself, because an
// alias in it has no anchor before it. It points each alias at the anchor that a
// parser would, which an edit may have changed.
func CheckAlone(n *yaml.Node) error {
	anchors := map[string]*yaml.Node{}
	var link func(*yaml.Node) error
	link = func(at *yaml.Node) error {
		if at.Kind == yaml.AliasNode {
			if anchors[at.Value] == nil {
				return fmt.Errorf("line %d: the anchor of *%s is in another resource or field, or was overwritten, which the image cannot follow; write the value out, or call the built-in with no tag",
					at.Line, at.Value)
			}
			at.Alias = anchors[at.Value]
		} else if at.Anchor != "" {
			anchors[at.Anchor] = at
		}
		for _, child := range at.Content {
			if err := link(child); err != nil {
				return err
			}
		}
		return nil
	}
	return link(n)
}

// DecodeConfig fills a struct from a function config by way of JSON.
func DecodeConfig(config *yaml.Node, into any) error {
	text, err := yaml.NewRNode(config).MarshalJSON()
	if err == nil {
		err = json.Unmarshal(text, into)
	}
	if err != nil {
		return fmt.Errorf("function config: %w", err)
	}
	return nil
}
