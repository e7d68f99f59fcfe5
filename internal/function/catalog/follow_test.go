package catalog_test

import (
	"errors"
	"testing"
	"time"

	"github.com/fnfleet/fnfleet/internal/function/catalog"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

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
