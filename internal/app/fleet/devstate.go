package fleet

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/fnfleet/fnfleet/internal/function/catalog"
	"github.com/fnfleet/fnfleet/internal/platform/redisconn"
)

// These are what a fleet on an embedded Redis keeps in [Options.DataDir].
const (
	redisFile    = "redis.db"
	keysFile     = "seal-keys"
	artifactsDir = "code"
	podsDir      = "pods"
)

// DataDirOfWorkingFolder returns the [Options.DataDir] of a fleet that is started here. It is under root or, if that is
// empty, the user's folder for state, and so never among the user's own files, where Git or a deploy would pick it up.
func DataDirOfWorkingFolder(root, fleet string) (string, error) {
	here, err := os.Getwd()
	if err == nil {
		here, err = filepath.EvalSymlinks(here)
	}
	switch xdg := os.Getenv("XDG_STATE_HOME"); {
	case err != nil || root != "":
	case filepath.IsAbs(xdg):
		root = filepath.Join(xdg, "fnfleet")
	default:
		root, err = os.UserHomeDir()
		root = filepath.Join(root, ".local", "state", "fnfleet")
	}
	if err != nil {
		return "", err
	}
	hash := sha256.Sum256([]byte(here))
	// No fleet's name has a dot, so this is never the folder of a fleet's pods.
	return filepath.Abs(filepath.Join(root, fmt.Sprintf("dev.%.40s.%x", filepath.Base(here), hash[:6]), fleet))
}

// embed starts the Redis of a fleet that names none.
func embed(o *Options) (*redisconn.Embedded, error) {
	if o.DataDir == "" {
		return redisconn.Embed()
	}
	if err := os.MkdirAll(o.DataDir, 0o700); err != nil {
		return nil, fmt.Errorf("no folder to keep jobs and functions in: %w; name another with --state-dir, or add --ephemeral", err)
	}
	server, err := redisconn.EmbedOnDisk(filepath.Join(o.DataDir, redisFile), o.Log)
	switch {
	case errors.Is(err, redisconn.ErrInUse):
		return nil, SettingError{errors.New("another fnfleet dev runs in this folder; stop it, or give this one --ephemeral or a --fleet name of its own")}
	case err != nil:
		return nil, fmt.Errorf("cannot open the jobs and functions in %s: %w; move that folder away to start afresh, or add --ephemeral", o.DataDir, err)
	}
	o.Log.Info("keeping jobs and functions", "folder", o.DataDir)
	return server, nil
}

// forgetDeclared removes the functions that an earlier run had from files, flags or a cluster, unless this run loads the same
// source. Nothing else would, as no other process shares an embedded Redis.
func (p *process) forgetDeclared(ctx context.Context, loaded []*catalog.Source) error {
	kept := map[string]bool{catalog.SourceAPI: true, catalog.SourceBuiltin: true}
	for _, source := range loaded {
		kept[source.Name()] = true
	}
	snapshot, err := p.catalog.Refresh(ctx)
	if err != nil {
		return err
	}
	for _, entry := range snapshot.Entries() {
		if !kept[entry.Source] {
			kept[entry.Source] = true
			err = errors.Join(err, p.catalog.Sync(ctx, entry.Source, nil))
		}
	}
	return err
}
