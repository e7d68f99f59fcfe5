package catalog_test

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"go.uber.org/goleak"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/function/catalog"
	"github.com/fnfleet/fnfleet/internal/function/definition"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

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
