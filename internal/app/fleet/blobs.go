package fleet

import (
	"context"
	"net/url"
	"os"
	"path/filepath"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/app/doctor"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/blob"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/telemetry/member"
)

// OpenBlobStore returns the store that [Options.BlobStore] names, and does not touch it yet.
func OpenBlobStore(o *Options) (*blob.Store, error) { return blob.Open(o.BlobStore, o.Name, os.Getenv) }

// openBlobs sets p.blobs, unless the process has no store. On an embedded Redis it always has one, in a folder that lasts as long as that does.
func (p *process) openBlobs() (err error) {
	location := p.BlobStore
	if location == "" && p.Redis == nil {
		dir := filepath.Join(p.DataDir, blobsDir)
		if p.DataDir == "" {
			dir = filepath.Join(os.TempDir(), "fnfleet-blobs-"+store.NewToken())
			p.atExit(func() { _ = os.RemoveAll(dir) })
		}
		if dir, err = filepath.Abs(dir); err == nil {
			err = os.MkdirAll(dir, 0o700)
		}
		if err != nil {
			p.Log.Warn("there is no folder for large inputs and outputs; name one with --blob-store", "error", err)
			return nil
		}
		location = (&url.URL{Scheme: "file", Path: dir}).String()
	}
	if location == "" {
		return nil
	}
	if p.blobs, err = blob.Open(location, p.Name, os.Getenv); err != nil {
		return problem.Errorf(problem.InvalidArgument, "--blob-store: %w", err)
	}
	p.blobs.Private = p.BlobStore == ""
	p.atExit(p.blobs.Close)
	p.background = append(p.background, func(ctx context.Context) { p.store.CollectBlobs(ctx, p.Tick, p.Log) })
	return nil
}

// checkBlobs logs what is wrong with the store, or with the other roles' idea of it. The role starts all the same: small jobs need
// no store, and a change of it must be able to go from role to role.
func (p *process) checkBlobs(ctx context.Context) {
	if p.Redis != nil && p.usesBlobs() {
		members, _ := p.members.List(ctx) // the roles report a Redis that is away
		if err := otherBlobStore(p.blobs.Name(), members); err != nil {
			p.Log.Error("large jobs will wait or be refused", "error", err)
		}
	}
	if p.BlobStore == "" {
		return
	}
	if err := p.blobs.Check(ctx); err != nil && ctx.Err() == nil {
		p.Log.Error("large jobs will wait or be refused", "error", err)
	}
}

func (p *process) usesBlobs() bool { return p.Roles.Dispatcher || p.Roles.Worker }

// otherBlobStore names a dispatcher or a worker whose store is not own.
func otherBlobStore(own string, members []*fnfleetv1.Member) error {
	shown := func(name string) string {
		if name == "" {
			return "no blob store"
		}
		return "the blob store " + name
	}
	for _, m := range members {
		if roles := m.GetRoles(); m.GetBlobStore() != own && !m.GetDraining() && len(roles) > 0 && (len(roles) > 1 || roles[0] != member.Scheduler) {
			return problem.Errorf(fnfleetv1.ReasonBlobStoreUnavailable, "the %s %s has %s, and these settings have %s", roles[0], m.GetName(), shown(m.GetBlobStore()), shown(own)).
				WithFix("give every dispatcher and worker the same --blob-store")
		}
	}
	return nil
}

// checkBlobStore is the doctor's check. members is empty if the fleet's Redis was not read.
func (d diagnosis) checkBlobStore(ctx context.Context, members []*fnfleetv1.Member) {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	var blobs *blob.Store
	if d.BlobStore != "" {
		blobs, _ = OpenBlobStore(d.Options) // the settings are valid
		defer blobs.Close()
		d.Record("blobs", blobs.Check(ctx), "%s can be written, read, listed and deleted from", blobs.Name())
	}
	switch err := otherBlobStore(blobs.Name(), members); {
	case err == nil || !d.usesBlobs():
	case blobs == nil: // the doctor may have been given none of the roles' settings
		d.Add("blobs", doctor.Warning, "%v", err)
	default:
		d.Fail("blobs", err)
	}
}
