package catalog_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"go.uber.org/goleak"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/function/catalog"
	"github.com/fnfleet/fnfleet/internal/function/definition"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

func TestAPICannotChangeWhatAFileDefines(t *testing.T) {
	c := catalog.New(testkit.Redis(t), fleet)
	before := define(t, c, fileA, cat("fn"))

	_, putErr := c.Put(t.Context(), []*v1alpha1.Function{function("fn", "command: [tac]")})
	for _, err := range []error{putErr, c.Delete(t.Context(), false, "fn")} {
		got, _ := errors.AsType[*catalog.OwnedError](err)
		if diff := cmp.Diff(&catalog.OwnedError{Name: "fn", Source: fileA}, got); diff != "" {
			t.Errorf("error %v (-want +got):\n%s", err, diff)
		}
	}
	if testkit.Must(c.Refresh(t.Context())) != before {
		t.Error("a refused write changed the catalog")
	}

	testkit.Check(t, c.Delete(t.Context(), true, "fn"))
	wantOwners(t, c, nil)
	put(t, c, cat("fn"))
	wantOwners(t, c, map[string]string{"fn": catalog.SourceAPI})
}

func TestFileTakesOver(t *testing.T) {
	for name, tc := range map[string]struct{ first, program, want string }{
		"from the API":                   {catalog.SourceAPI, "tac", fileA},
		"from the API, even if the same": {catalog.SourceAPI, "cat", fileA},
		"from a file that differs":       {fileB, "tac", fileA},
		"not from a file that agrees":    {fileB, "cat", fileB},
	} {
		t.Run(name, func(t *testing.T) {
			c := catalog.New(testkit.Redis(t), fleet)
			define(t, c, tc.first, function("fn", "command: ["+tc.program+"]"))
			got := define(t, c, fileA, cat("fn")).ByName("fn")
			if got.Source != tc.want || got.Pool.Spec.Command[0] != "cat" {
				t.Errorf("%s runs %v, want %s to run cat", got.Source, got.Pool.Spec.Command, tc.want)
			}
		})
	}
}

func TestSyncPrunesOnlyItsOwn(t *testing.T) {
	c := catalog.New(testkit.Redis(t), fleet)
	put(t, c, cat("applied"))
	define(t, c, fileB, cat("other"))
	define(t, c, fileA, cat("kept"), cat("dropped"))

	define(t, c, fileA, cat("kept"))
	wantOwners(t, c, map[string]string{"applied": catalog.SourceAPI, "other": fileB, "kept": fileA})
	define(t, c, fileA)
	wantOwners(t, c, map[string]string{"applied": catalog.SourceAPI, "other": fileB})
}

func TestRepeatsChangeNothing(t *testing.T) {
	rdb := testkit.Redis(t)
	c := catalog.New(rdb, fleet)
	applied := put(t, c, cat("applied"))
	before := define(t, c, fileA, cat("fn"))

	put(t, c, cat("applied"))
	testkit.Check(t, c.Delete(t.Context(), false, "nobody"))
	if define(t, c, fileA, cat("fn")) != before {
		t.Error("a repeat made a new version of the catalog")
	}

	define(t, c, fileA, cat("fn"), cat("added"))
	after := testkit.Must(catalog.New(rdb, fleet).Refresh(t.Context()))
	for _, want := range []*catalog.Entry{applied, before.ByName("fn")} {
		if diff := cmp.Diff(want, after.ByName(want.Function.Name), cmp.AllowUnexported(catalog.Entry{})); diff != "" {
			t.Errorf("an entry changed with its neighbour (-want +got):\n%s", diff)
		}
	}
}

func TestLaterFormatIsRefused(t *testing.T) {
	rdb := testkit.Redis(t)
	put(t, catalog.New(rdb, fleet), cat("fn"))
	testkit.Check(t, rdb.HSet(t.Context(), "fnfleet:{test}:catalog", "fn", `1 {"v":2}`).Err())
	if _, err := catalog.New(rdb, fleet).Refresh(t.Context()); err == nil || !strings.Contains(err.Error(), "upgrade") {
		t.Errorf("got error %v, want advice to upgrade", err)
	}
}

func TestFollowByNotification(t *testing.T) {
	rdb := testkit.Redis(t)
	writer, follower := catalog.New(rdb, fleet), catalog.New(rdb, fleet)
	put(t, writer, cat("fn"))
	defer testkit.Must(follower.Follow(t.Context(), 0))()

	put(t, writer, function("fn", "command: [tac]"))
	awaitProgram(t, follower, "tac")
	testkit.Check(t, writer.Delete(t.Context(), false, "fn"))
	awaitGone(t, follower)
}

func TestFollowByPoll(t *testing.T) {
	rdb := testkit.Redis(t)
	follower := catalog.New(rdb, fleet)
	put(t, catalog.New(rdb, fleet), cat("fn"))
	defer testkit.Must(follower.Follow(t.Context(), 5*time.Millisecond))()
	awaitProgram(t, follower, "cat")

	// Nobody announces this.
	testkit.Check(t, rdb.FlushAll(t.Context()).Err())
	awaitGone(t, follower)
}

func awaitGone(t *testing.T, c *catalog.Catalog) {
	t.Helper()
	testkit.Eventually(t, "fn is unknown", func() bool {
		_, err := c.Resolve(t.Context(), catalog.Query{Name: "fn"})
		return errors.Is(err, catalog.ErrUnknown)
	})
}

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const fleet, fileA, fileB = "test", "file:/a", "file:/b"

func document(name, spec string) string {
	return "---\napiVersion: fnfleet.dev/v1alpha1\nkind: Function\nmetadata: {name: " + name + "}\nspec: {" + spec + "}\n"
}

func function(name, spec string) *v1alpha1.Function {
	return testkit.Must(definition.Parse([]byte(document(name, spec))))[0]
}

func cat(name string) *v1alpha1.Function { return function(name, "command: [cat]") }

func put(t *testing.T, c *catalog.Catalog, f *v1alpha1.Function) *catalog.Entry {
	t.Helper()
	snapshot, err := c.Put(t.Context(), []*v1alpha1.Function{f})
	testkit.Check(t, err)
	return snapshot.ByName(f.Name)
}

func define(t *testing.T, c *catalog.Catalog, source string, functions ...*v1alpha1.Function) *catalog.Snapshot {
	t.Helper()
	testkit.Check(t, c.Sync(t.Context(), source, functions))
	snapshot, err := c.Refresh(t.Context())
	testkit.Check(t, err)
	return snapshot
}

// wantOwners checks the source of each function in Redis.
func wantOwners(t *testing.T, c *catalog.Catalog, want map[string]string) {
	t.Helper()
	got := map[string]string{}
	for _, entry := range testkit.Must(c.Refresh(t.Context())).Entries() {
		if entry.Source != catalog.SourceBuiltin {
			got[entry.Function.Name] = entry.Source
		}
	}
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("owners (-want +got):\n%s", diff)
	}
}

// awaitProgram waits until the function "fn" runs program. For a name that it knows, Resolve does not
// ask Redis.
func awaitProgram(t *testing.T, c *catalog.Catalog, program string) {
	t.Helper()
	testkit.Eventually(t, "fn runs "+program, func() bool {
		entry, err := c.Resolve(t.Context(), catalog.Query{Name: "fn"})
		return err == nil && entry.Pool.Spec.Command[0] == program
	})
}
