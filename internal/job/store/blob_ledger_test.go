package store

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/fnfleet/fnfleet/internal/platform/blob"
	"github.com/fnfleet/fnfleet/internal/testkit"
	"github.com/fnfleet/fnfleet/internal/testkit/blobkit"
)

// withBlobs gives a fixture a store in a folder. All fixtures have the same subfolder there, as fleets of one name do.
func (f *fixture) withBlobs(place *blobkit.Place) *fixture {
	blobs := testkit.Must(blob.Open(place.URL, "default", place.Getenv))
	f.t.Cleanup(blobs.Close)
	f.cfg.Blobs, f.doomed.cfg.Blobs = blobs, blobs
	return f
}

// writeBlob returns a blob that is held until release is called.
func (f *fixture) writeBlob() (ref *blob.Ref, release func()) {
	ctx, cancel := context.WithCancel(f.ctx)
	writer := testkit.Must(f.CreateBlob(ctx))
	defer writer.Close()
	testkit.Must(writer.Write([]byte("large")))
	ref = testkit.Must(writer.Commit())
	return ref, func() {
		cancel()
		testkit.Eventually(f.t, "the hold has ended", func() bool {
			return f.rdb.ZScore(f.ctx, f.ledgerKey(f.Blobs().Tag()), ref.ID).Val() < float64(f.rdb.Time(f.ctx).Val().UnixMicro())
		})
	}
}

// claimAll makes every blob due, and claims those that nobody holds.
func (f *fixture) claimAll() []any {
	tag := f.Blobs().Tag()
	for _, id := range f.rdb.ZRange(f.ctx, f.ledgerKey(tag), 0, -1).Val() {
		f.rdb.ZAdd(f.ctx, f.ledgerKey(tag), redis.Z{Member: id})
	}
	return testkit.Must(f.ledger(f.ctx, tag, "claim", stepSize, true).Slice())
}

// collectsAllBut runs a collector's round, and requires that it leaves exactly some blobs. It returns the other owners that it met.
func (f *fixture) collectsAllBut(place *blobkit.Place, kept ...*blob.Ref) (foreign []string) {
	f.t.Helper()
	testkit.Check(f.t, f.enterStrays(f.ctx, func(owner string) { foreign = append(foreign, owner) }))
	testkit.Check(f.t, f.deleteUnused(f.ctx, f.claimAll()))
	var want []string
	for _, ref := range kept {
		want = append(want, ref.ID)
	}
	slices.Sort(want)
	if got, _ := place.Names(); !slices.Equal(got, want) {
		f.t.Fatalf("the store has %v, want %v", got, want)
	}
	return foreign
}

func TestABlobStaysWhileAJobOrAProcessNeedsIt(t *testing.T) {
	onBothLuas(t, func(f *fixture) {
		place := blobkit.Folder(f.t)
		ref, release := f.withBlobs(place).writeBlob()
		f.collectsAllBut(place, ref)

		id := f.submit(func(s *Submission) { s.Input, s.InputBlob = nil, ref })
		release()
		f.collectsAllBut(place, ref)

		testkit.Must(f.Cancel(f.ctx, id, ""))
		f.collectsAllBut(place)
		if _, err := f.OpenBlob(f.ctx, ref); !errors.Is(err, ErrBlobGone) {
			f.t.Errorf("opening a blob that was collected gives %v", err)
		}
	})
}

func TestABlobThatGainsAJobWhileACollectorLooksStays(t *testing.T) {
	onBothLuas(t, func(f *fixture) {
		place := blobkit.Folder(f.t)
		ref, release := f.withBlobs(place).writeBlob()
		release()
		claims := f.claimAll()
		f.submit(func(s *Submission) { s.Input, s.InputBlob = nil, ref })
		testkit.Check(f.t, f.deleteUnused(f.ctx, claims))
		f.collectsAllBut(place, ref)
	})
}

func TestACollectorDeletesItsOwnStraysAndNoOtherFleets(t *testing.T) {
	onBothLuas(t, func(f *fixture) {
		place := blobkit.Folder(f.t)
		theirs, releaseTheirs := fixtureOn(f.t, f.rdb).withBlobs(place).writeBlob()
		defer releaseTheirs()
		stray, release := f.withBlobs(place).writeBlob()
		release()
		f.ledger(f.ctx, f.Blobs().Tag(), "forget", stray.ID) // as after a failover

		if foreign := f.collectsAllBut(place, theirs); !slices.Equal(foreign, []string{blob.OwnerOf(theirs.ID)}) {
			f.t.Errorf("it tells of the owners %v", foreign)
		}
	})
}
