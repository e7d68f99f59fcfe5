package catalog

import (
	"context"
	"log/slog"
	"path/filepath"
	"slices"
	"time"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/function/definition"
	"github.com/fnfleet/fnfleet/internal/platform/repeat"
)

const filePrefix, flagsSource = "file:", "flags"

// Source holds definitions that a process keeps in the catalog. It is not safe for concurrent use.
type Source struct {
	name      string
	functions []*v1alpha1.Function // the last valid definitions
	synced    *Snapshot            // the catalog at the last write, or nil if a write is due

	// These are for a source of files.
	path    string
	formats definition.Formats
	read    []definition.File
	notes   []string // what the last read did not honour, until it is logged
}

// CommandLine returns the source of functions that flags or arguments define.
func CommandLine(functions []*v1alpha1.Function) *Source {
	return &Source{name: flagsSource, functions: functions}
}

// OpenFiles reads and checks the definitions in a file or a folder.
func OpenFiles(path string, formats definition.Formats) (*Source, error) {
	absolute, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	s := &Source{name: filePrefix + absolute, path: path, formats: formats}
	return s, s.reload()
}

// Name is the owner of the source's entries in the catalog.
func (s *Source) Name() string { return s.name }

func (s *Source) reload() error {
	if s.path == "" {
		return nil
	}
	read, err := definition.Read(s.path)
	if err != nil || slices.Equal(read, s.read) {
		return err
	}
	objects, err := s.formats.ParseFiles(read)
	if err != nil {
		return err
	}
	s.read, s.functions, s.synced = read, definition.FunctionsOf(objects), nil
	s.notes = nil
	for _, object := range objects {
		s.notes = append(s.notes, object.Notes...)
	}
	return nil
}

// Sync writes the definitions to the catalog, if they or the catalog have changed since it last did.
func (s *Source) Sync(ctx context.Context, c *Catalog) error {
	latest, err := c.Refresh(ctx)
	if err != nil || latest == s.synced && latest.version != "" {
		return err
	}
	// The catalog is remembered as it was before the write, so that no change right after it goes unseen.
	if err = c.Sync(ctx, s.name, s.functions); err == nil {
		s.synced = latest
	}
	return err
}

// Follow applies edits to the files, and refills a catalog that has lost them, until ctx ends. While
// the files are invalid, the last valid ones stay in force.
func (s *Source) Follow(ctx context.Context, c *Catalog, every time.Duration, log *slog.Logger) {
	var failures repeat.Filter
	for ticks := time.Tick(every); ; {
		for _, note := range s.notes {
			log.Warn("a part of the definitions is not honoured", "note", note)
		}
		s.notes = nil
		select {
		case <-ticks:
		case <-ctx.Done():
			return
		}
		if err := s.reload(); failures.IsNew(err) {
			log.Error("keeping the last valid definitions", "error", err)
		}
		if err := s.Sync(ctx, c); err != nil {
			log.Debug("cannot write definitions", "error", err)
		}
	}
}
