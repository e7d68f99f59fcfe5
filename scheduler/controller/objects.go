package controller

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/function/catalog"
)

// newObject returns a resource without a Go type. A typed cache would fail for all resources if one
// held a value that the CRD's schema passes and the type does not.
func newObject(kind schema.GroupVersionKind) *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(kind)
	return object
}

func list(ctx context.Context, cluster client.Reader, kind schema.GroupVersionKind, opts ...client.ListOption) ([]unstructured.Unstructured, error) {
	all := &unstructured.UnstructuredList{}
	all.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
	if err := cluster.List(ctx, all, opts...); err != nil {
		return nil, fmt.Errorf("list %s resources: %w", kind.Kind, err)
	}
	return all.Items, nil
}

// sync makes wanted all that the catalog has from a source. It writes only if that changes something.
func (c *Config) sync(ctx context.Context, source string, functions *catalog.Snapshot, wanted []*v1alpha1.Function) error {
	var held []*v1alpha1.Function
	for _, entry := range functions.Entries() {
		if entry.Source == source {
			held = append(held, entry.Function)
		}
	}
	slices.SortFunc(wanted, func(a, b *v1alpha1.Function) int { return strings.Compare(a.Name, b.Name) })
	have, _ := json.Marshal(held) // the catalog's write reports what cannot be encoded
	if want, _ := json.Marshal(wanted); bytes.Equal(have, want) {
		return nil
	}
	return c.Resolver.Catalog.Sync(ctx, source, wanted)
}
