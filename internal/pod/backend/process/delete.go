package process

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/fnfleet/fnfleet/internal/platform/sleep"
)

// Delete implements [backend.Backend].
func (b *Backend) Delete(ctx context.Context, name string) error {
	if err := b.stop(ctx, name); err != nil {
		return fmt.Errorf("stop pod %s: %w", name, err)
	}
	killStrays(b.marker(name))
	if !b.exists(name) {
		return nil
	}
	// The record goes last, so that a pod which cannot be removed now stays listed.
	err := removeWork(b.path(name, "work"))
	if err == nil {
		err = os.RemoveAll(b.path(name))
	}
	if err != nil {
		return fmt.Errorf("delete pod %s: %w", name, err)
	}
	return nil
}

// removeWork also removes folders that the function has made read-only, as Go does with its module cache.
func removeWork(work string) error {
	if os.RemoveAll(work) == nil {
		return nil
	}
	if root, err := os.OpenRoot(filepath.Dir(work)); err == nil {
		defer func() { _ = root.Close() }()
		_ = fs.WalkDir(root.FS(), filepath.Base(work), func(path string, entry fs.DirEntry, _ error) error {
			if entry != nil && entry.IsDir() {
				_ = root.Chmod(path, 0o700) // RemoveAll reports what still stands in its way
			}
			return nil
		})
	}
	return os.RemoveAll(work)
}

func (b *Backend) stop(ctx context.Context, name string) error {
	var sent syscall.Signal
	for began := time.Now(); ; {
		r, alive, err := readRecord(b.path(name, recordFile))
		if err != nil || !alive {
			return err
		}
		signal := syscall.SIGTERM
		if time.Since(began) > stopGrace {
			signal = syscall.SIGKILL
		}
		if r.PID > 0 && signal != sent {
			_ = syscall.Kill(-r.PID, signal) // it may have exited meanwhile
			sent = signal
		}
		if !sleep.For(ctx, time.Millisecond) {
			return ctx.Err()
		}
	}
}
