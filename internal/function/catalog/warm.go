package catalog

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
)

// WarmUp returns the entry of the image that a profile warms up.
func (e *Entry) WarmUp() *Entry {
	return Undeclared(e.Function.Spec.Pods.WarmUp, v1alpha1.ProtocolKRM, e)
}

// Cold returns the profiles that name an image to warm up, and have changed since that was last done.
func (c *Catalog) Cold(ctx context.Context, s *Snapshot) ([]*Entry, error) {
	profiles := slices.DeleteFunc(s.Entries(), func(e *Entry) bool { return e.Function.Spec.Pods.WarmUp == "" })
	if len(profiles) == 0 {
		return nil, nil
	}
	warmed, err := c.rdb.HGetAll(ctx, c.keys[keyWarmed]).Result()
	if err != nil {
		return nil, fmt.Errorf("read the catalog in Redis: %w", err)
	}
	return slices.DeleteFunc(profiles, func(e *Entry) bool { return warmed[e.Function.Name] == strconv.FormatInt(e.Revision, 10) }), nil
}

// Warmed takes a profile out of those that are [Catalog.Cold].
func (c *Catalog) Warmed(ctx context.Context, profile *Entry) error {
	return c.rdb.HSet(ctx, c.keys[keyWarmed], profile.Function.Name, profile.Revision).Err()
}
