package catalog

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
)

// OwnedError means that another source owns an entry.
type OwnedError struct{ Name, Source string }

func (e *OwnedError) Error() string {
	return fmt.Sprintf("function %q is defined by %s", e.Name, e.Source)
}

// Put defines functions and removes others in one step, on behalf of the API. The functions must be valid,
// with defaults filled in.
func (c *Catalog) Put(ctx context.Context, functions []*v1alpha1.Function, remove ...string) (*Snapshot, error) {
	return c.write(ctx, SourceAPI, "put", functions, remove)
}

// Delete removes definitions that came from the API, or with force any.
func (c *Catalog) Delete(ctx context.Context, force bool, names ...string) error {
	mode := "put"
	if force {
		mode = "force"
	}
	_, err := c.write(ctx, SourceAPI, mode, nil, names)
	return err
}

// Sync makes functions all that a source defines.
func (c *Catalog) Sync(ctx context.Context, source string, functions []*v1alpha1.Function) error {
	_, err := c.write(ctx, source, "sync", functions, nil)
	return err
}

// MarkLoaded records that the catalog has all that a source defines, which may be nothing.
func (c *Catalog) MarkLoaded(ctx context.Context, source string) error {
	return c.rdb.SAdd(ctx, c.loaded, source).Err()
}

// Loaded reports whether a source has been marked. If so, the copy in memory has its functions.
func (c *Catalog) Loaded(ctx context.Context, source string) (bool, error) {
	loaded, err := c.rdb.SIsMember(ctx, c.loaded, source).Result()
	if loaded {
		_, err = c.Refresh(ctx)
	}
	return loaded, err
}

func (c *Catalog) write(ctx context.Context, source, mode string, functions []*v1alpha1.Function, remove []string) (*Snapshot, error) {
	args := []any{c.channel, source, mode}
	for _, f := range functions {
		definition, err := json.Marshal(stored{Format: format, Function: f})
		if err != nil {
			return nil, fmt.Errorf("encode function %q: %w", f.Name, err)
		}
		args = append(args, f.Name, definition)
	}
	for _, name := range remove {
		args = append(args, name, "")
	}
	owned, err := writeScript.Run(ctx, c.rdb, c.keys, args...).StringSlice()
	if err != nil {
		return nil, fmt.Errorf("write the catalog in Redis: %w", err)
	}
	if len(owned) > 0 {
		return nil, &OwnedError{Name: owned[0], Source: owned[1]}
	}
	return c.Refresh(ctx)
}
