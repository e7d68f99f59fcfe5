package catalog_test

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/fnfleet/fnfleet/internal/function/catalog"
	"github.com/fnfleet/fnfleet/internal/function/definition"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// followed is a file that defines "fn" as cat, and that is kept in a catalog.
type followed struct {
	rdb       *redis.Client
	catalog   *catalog.Catalog
	path, log string
}

func follow(t *testing.T) *followed {
	t.Helper()
	rdb, dir := testkit.Redis(t), t.TempDir()
	f := &followed{rdb: rdb, catalog: catalog.New(rdb, fleet), path: filepath.Join(dir, "fn.yaml"), log: filepath.Join(dir, "log")}
	f.save(t, document("fn", "command: [cat]"))
	files := testkit.Must(catalog.OpenFiles(f.path, definition.Formats{
		{APIVersion: "example.com/v1", Kind: "Trigger"}: definition.NewUnsupported(func(definition.Opaque) string { return "use a CronJob" }),
	}))
	testkit.Check(t, files.Sync(t.Context(), f.catalog))

	log := testkit.Must(os.Create(f.log))
	var following sync.WaitGroup
	following.Go(func() {
		files.Follow(t.Context(), f.catalog, 5*time.Millisecond, slog.New(slog.NewTextHandler(log, nil)))
	})
	t.Cleanup(func() {
		following.Wait()
		_ = log.Close()
	})
	return f
}

func (f *followed) save(t *testing.T, content string) {
	t.Helper()
	testkit.Check(t, os.WriteFile(f.path+".new", []byte(content), 0o600))
	testkit.Check(t, os.Rename(f.path+".new", f.path))
}

func (f *followed) wantRefill(t *testing.T) {
	t.Helper()
	testkit.Check(t, f.rdb.FlushAll(t.Context()).Err())
	awaitProgram(t, catalog.New(f.rdb, fleet), "cat")
	wantOwners(t, f.catalog, map[string]string{"fn": "file:" + f.path})
}

func TestFilesApplyEdits(t *testing.T) {
	f := follow(t)
	f.save(t, document("fn", "command: [tac]"))
	awaitProgram(t, f.catalog, "tac")
	f.save(t, document("renamed", "command: [tac]"))
	awaitGone(t, f.catalog)
	wantOwners(t, f.catalog, map[string]string{"renamed": "file:" + f.path})
}

func TestFilesRefillAnEmptiedRedis(t *testing.T) { follow(t).wantRefill(t) }

func TestFilesKeepTheLastValidDefinitions(t *testing.T) {
	f := follow(t)
	f.save(t, document("fn", "command: [tac], timeout: soon"))
	testkit.Lines(t, f.log, 1)
	f.wantRefill(t)
	testkit.Check(t, os.Remove(f.path))
	testkit.Lines(t, f.log, 2)
	f.wantRefill(t)

	f.save(t, document("fn", "command: [tac]"))
	awaitProgram(t, f.catalog, "tac")
	if lines := testkit.Lines(t, f.log, 2); len(lines) != 2 || !strings.Contains(lines[0], "spec.timeout") || !strings.Contains(lines[1], "cannot read") {
		t.Errorf("got the log %q, want each error once", lines)
	}
}

func TestFilesLogTheirNotesOnceForEachChange(t *testing.T) {
	const trigger = "\n---\napiVersion: example.com/v1\nkind: Trigger\nmetadata: {name: nightly}\n"
	f := follow(t)
	for i, program := range []string{"tac", "rev"} {
		f.save(t, document("fn", "command: ["+program+"]")+trigger)
		awaitProgram(t, f.catalog, program)
		testkit.Check(t, f.rdb.FlushAll(t.Context()).Err())
		awaitProgram(t, catalog.New(f.rdb, fleet), program)
		if lines := testkit.Lines(t, f.log, i+1); len(lines) != i+1 || !strings.Contains(lines[i], "Trigger nightly is not honoured") {
			t.Fatalf("got the log %q, want the note %d times", lines, i+1)
		}
	}
}

func TestOpenFilesChecksThem(t *testing.T) {
	path := filepath.Join(t.TempDir(), "fn.yaml")
	testkit.Check(t, os.WriteFile(path, []byte(document("fn", "")), 0o600))
	if _, err := catalog.OpenFiles(path, nil); err == nil || !strings.HasPrefix(err.Error(), path) {
		t.Errorf("got error %v, want one that names the file", err)
	}
}
