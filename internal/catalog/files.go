package catalog

import (
	"context"
	"log/slog"
	"path/filepath"
	"slices"
	"time"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/definition"
)

const filePrefix = "file:"

// Files is a file or folder of definitions, as a source of the catalog. It is not safe for concurrent use.
type Files struct {
	path, source string
	read         []definition.File
	functions    []*v1alpha1.Function // the last that were valid
	synced       *Snapshot            // the catalog as they were last written, or nil
}

// OpenFiles reads and checks the definitions at path.
func OpenFiles(path string) (*Files, error) {
	absolute, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	f := &Files{path: path, source: filePrefix + absolute}
	return f, f.reload()
}

func (f *Files) reload() error {
	read, err := definition.Read(f.path)
	if err != nil || slices.Equal(read, f.read) {
		return err
	}
	functions, err := definition.ParseFiles(read)
	if err != nil {
		return err
	}
	f.read, f.functions, f.synced = read, functions, nil
	return nil
}

// Sync writes the definitions to the catalog, if they or the catalog have changed since it last did.
func (f *Files) Sync(ctx context.Context, c *Catalog) error {
	latest, err := c.Refresh(ctx)
	if err != nil || latest == f.synced && latest.version != "" {
		return err
	}
	// The catalog is remembered as it was before the write, so that no change right after it goes unseen.
	if err = c.Sync(ctx, f.source, f.functions); err == nil {
		f.synced = latest
	}
	return err
}

// Follow applies edits to the files, and refills a catalog that has lost them, until ctx ends. While
// the files are invalid, the last valid ones stay in force.
func (f *Files) Follow(ctx context.Context, c *Catalog, every time.Duration, log *slog.Logger) {
	var reported string
	for ticks := time.Tick(every); ; {
		select {
		case <-ticks:
		case <-ctx.Done():
			return
		}
		if err := f.reload(); err == nil {
			reported = ""
		} else if err.Error() != reported {
			reported = err.Error()
			log.Error("keeping the last valid definitions", "error", err)
		}
		if err := f.Sync(ctx, c); err != nil {
			log.Debug("cannot write definitions", "error", err)
		}
	}
}
