package store

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/platform/blob"
	"github.com/fnfleet/fnfleet/internal/platform/notify"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/platform/sleep"
)

// A job whose input or output is a blob has the blob's reference, sealed, where the bytes would be. Its record then names the blob
// in inBlob or outBlob, and a parent's that of its step in stepBlob, for exactly as long as it needs it.
//
// Jobs of several pools may share a blob, and no script can see them all. So each store has a ledger, under
// "fnfleet:{FLEET}:blobs:TAG":
//
//	(itself)  sorted set of all blobs, by when a collector must next look at each
//	:ID       hash: job:JOB for each job that may use the blob, hold:TOKEN with the time until which a process needs it,
//	          version, which counts the changes, and gone
//	:owner    what the ids of this ledger's blobs have in common
//
// A blob is entered before its first byte is written, and a job before any script makes it use the blob, each under a hold.
// A collector deletes a blob that nobody holds and none of those jobs uses, unless the entry has changed since it looked.

var (
	ledgerScript = redis.NewScript(lua("ledger"))
	blobFields   = []string{"inBlob", "outBlob", "stepBlob"}

	// ErrBlobGone means that a blob was collected before a job or a reader came to hold it.
	ErrBlobGone = problem.Errorf(fnfleetv1.ReasonBlobStoreUnavailable, "the blob was collected, as its job had expired or its upload had stalled").WithFix("try again")
)

const (
	// holdLeases is how long a hold lasts, in leases. So it is also how long a broken upload stays.
	holdLeases = 5
	// recheckHolds is how often, in holds, a blob in use is looked at although no script has told of its job's end. The store is
	// listed as often.
	recheckHolds = 40
)

// Streaming says that a job's output may become a blob. The zero value keeps it in Redis.
type Streaming struct {
	// Max bounds such an output, and Store is the tag of the store for it.
	Max   int64
	Store string
}

func (r record) streaming() (s Streaming) {
	if r.has("streams") {
		_, _ = fmt.Sscan(r["streams"], &s.Max, &s.Store) // addBlobFields wrote it
	}
	return s
}

func (sub *Submission) addBlobFields(fields record) {
	if sub.Streaming.Max > 0 && sub.Pool.Spec.Streams() {
		fields["streams"] = fmt.Sprint(sub.Streaming.Max, " ", sub.Streaming.Store)
	}
	if sub.InputBlob != nil {
		fields["inBlob"] = sub.InputBlob.ID
	}
}

// inlineOr returns what Redis holds of an input or an output: the reference to its blob, or else its bytes.
func inlineOr(ref *blob.Ref, inline []byte) []byte {
	if ref != nil {
		return ref.Encode()
	}
	return inline
}

// splitBlob undoes [inlineOr].
func splitBlob(stored []byte, isBlob bool) (inline []byte, ref *blob.Ref, err error) {
	if !isBlob || len(stored) == 0 {
		return stored, nil, nil
	}
	ref, err = blob.Decode(stored)
	return nil, ref, err
}

func idOf(ref *blob.Ref) string {
	if ref == nil {
		return ""
	}
	return ref.ID
}

// Blobs returns this process's blob store, or nil.
func (s *Store) Blobs() *blob.Store { return s.cfg.Blobs }

func (s *Store) holdTTL() time.Duration { return holdLeases * s.cfg.LeaseTTL }

func (s *Store) ledgerKey(tag string) string { return "fnfleet:{" + s.cfg.Fleet + "}:blobs:" + tag }

func (s *Store) ledger(ctx context.Context, tag, action string, args ...any) *redis.Cmd {
	cmd := ledgerScript.Run(ctx, s.rdb, []string{s.ledgerKey(tag)}, append([]any{action, s.holdTTL().Microseconds()}, args...)...)
	if err := cmd.Err(); err != nil {
		cmd.SetErr(fmt.Errorf("%s a blob in Redis: %w", action, err))
	}
	return cmd
}

// hold is a process's claim on a blob.
type hold struct {
	store     *Store
	id, token string
}

// take begins or renews the hold. action is create or hold, and jobID may be empty.
func (h hold) take(ctx context.Context, action, jobID string) error {
	held, err := h.store.ledger(ctx, blob.TagOf(h.id), action, h.id, h.token, jobID).Bool()
	if err == nil && !held {
		return ErrBlobGone
	}
	return err
}

// release ends the hold, even if ctx has ended. If that fails, the hold lapses.
func (h hold) release(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), h.store.cfg.LeaseTTL)
	defer cancel()
	h.store.ledger(ctx, blob.TagOf(h.id), "release", h.id, h.token)
}

// holdFor holds a blob until ctx ends.
func (s *Store) holdFor(ctx context.Context, action, id string) error {
	h := hold{s, id, NewToken()}
	if err := h.take(ctx, action, ""); err != nil {
		return err
	}
	go func() {
		defer h.release(ctx)
		for sleep.For(ctx, s.holdTTL()/5) {
			_ = h.take(ctx, "hold", "") // whoever uses the blob next learns if it has gone
		}
	}()
	return nil
}

// blobOwner returns what marks a blob as one of this Redis. Two fleets of one name, such as those for staging and for production,
// may be given the same bucket, and neither must take the other's blobs for its own strays.
func (s *Store) blobOwner(ctx context.Context) (string, error) {
	if s.cfg.Blobs.Private {
		return blob.NoOwner, nil
	}
	return s.ledger(ctx, s.cfg.Blobs.Tag(), "owner", blob.NewOwner()).Text()
}

// CreateBlob begins a blob. It is collected after ctx has ended, unless a job has come to use it.
func (s *Store) CreateBlob(ctx context.Context) (*blob.Writer, error) {
	if err := s.cfg.Blobs.WriteFault(); err != nil {
		return nil, err
	}
	owner, err := s.blobOwner(ctx)
	if err != nil {
		return nil, err
	}
	id := s.cfg.Blobs.NewID(owner)
	if err := s.holdFor(ctx, "create", id); err != nil {
		return nil, err
	}
	return s.cfg.Blobs.Create(ctx, id)
}

// OpenBlob returns a reader of a blob, which stays until ctx ends whatever becomes of its job. It may give [ErrBlobGone].
func (s *Store) OpenBlob(ctx context.Context, ref *blob.Ref) (*blob.Reader, error) {
	reader, err := s.cfg.Blobs.Reader(ctx, ref)
	if err != nil {
		return nil, err
	}
	return reader, s.holdFor(ctx, "hold", ref.ID)
}

// share enters a job as a user of blobs, of which any id may be empty. The script that makes it one must follow, and done be
// given that script's error.
func (s *Store) share(ctx context.Context, jobID string, ids ...string) (done func(error), err error) {
	var holds []hold
	done = func(err error) {
		for _, h := range holds {
			if err == nil { // otherwise the script may yet run, and the hold lapses after that
				h.release(ctx)
			}
		}
	}
	for _, id := range ids {
		if id == "" {
			continue
		}
		h := hold{s, id, NewToken()}
		if err = h.take(ctx, "hold", jobID); err == nil {
			holds = append(holds, h)
			err = s.confirm(ctx, write{s.ledgerKey(blob.TagOf(id)) + ":" + id, "job:" + jobID, anyValue})
		}
		if err != nil {
			done(nil)
			return func(error) {}, err
		}
	}
	return done, nil
}

// CollectBlobs deletes the blobs of this process's store that nothing needs, until ctx ends. It looks at every tick, and
// any number of processes may run it.
func (s *Store) CollectBlobs(ctx context.Context, tick time.Duration, log *slog.Logger) {
	tag, dropped := s.cfg.Blobs.Tag(), make(chan string, 16*stepSize)
	tell := func(id string) {
		select {
		case dropped <- id:
		default: // it is looked at in its time
		}
	}
	if listener, err := notify.Listen(ctx, s.rdb, notify.Handlers{s.fleetKey("blobs:" + tag): tell}, func() {}); err == nil {
		defer listener.Close()
	}
	noted := map[string]bool{}
	noteOwner := func(owner string) {
		if !noted[owner] {
			noted[owner] = true
			log.Warn("the blob store has blobs of another Redis, which are left alone; if that has gone for good, delete them",
				"store", s.cfg.Blobs.Name(), "prefix", s.cfg.Fleet+"/"+tag+owner)
		}
	}
	// No holder could renew while Redis was away, so no hold lapses until it has answered for as long as one lasts.
	answersSince, reported := time.Now(), ""
	for listed := time.Now().Add(-(recheckHolds - 1) * s.holdTTL()); sleep.For(ctx, tick); {
		for range len(dropped) {
			s.ledger(ctx, tag, "release", <-dropped, "")
		}
		var err error
		for began, more := time.Now(), true; more && err == nil; {
			var claims []any
			if claims, err = s.ledger(ctx, tag, "claim", stepSize, began.Sub(answersSince) > s.holdTTL()).Slice(); err != nil {
				answersSince = time.Now()
			} else {
				more, err = len(claims) == stepSize, s.deleteUnused(ctx, claims)
			}
		}
		if err == nil && time.Since(listed) > recheckHolds*s.holdTTL() {
			listed, err = time.Now(), s.enterStrays(ctx, noteOwner)
		}
		if err != nil && ctx.Err() == nil && err.Error() != reported {
			reported = err.Error()
			log.Warn("cannot collect blobs", "error", err)
		}
	}
}

// deleteUnused deletes each claimed blob, unless one of its jobs uses it. After an error, the rest are claimed again in their time.
func (s *Store) deleteUnused(ctx context.Context, claims []any) error {
	for _, claim := range claims {
		var words []string
		for _, word := range claim.([]any) {
			words = append(words, word.(string))
		}
		if len(words) == 0 {
			continue
		}
		id, version, pause := words[0], words[1], time.Duration(0)
		if used, err := s.usesBlob(ctx, id, words[2:]); err != nil {
			return err
		} else if used {
			pause = recheckHolds * s.holdTTL()
		}
		gone, err := s.ledger(ctx, blob.TagOf(id), "settle", id, version, pause.Microseconds()).Bool()
		if gone {
			if err = s.cfg.Blobs.Remove(ctx, id); err == nil {
				err = s.ledger(ctx, blob.TagOf(id), "forget", id).Err()
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) usesBlob(ctx context.Context, id string, jobIDs []string) (bool, error) {
	for _, jobID := range jobIDs {
		named, err := s.rdb.HMGet(ctx, s.recordKey(jobID), blobFields...).Result()
		if err != nil {
			return false, fmt.Errorf("read the job in Redis: %w", err)
		}
		if slices.Contains(named, any(id)) {
			return true, nil
		}
	}
	return false, nil
}

// enterStrays enters the blobs that the ledger lacks, so that they are collected: Redis has lost them, or a process that had
// stalled has written them after they were deleted. It leaves those of another owner, and tells foreign of each.
func (s *Store) enterStrays(ctx context.Context, foreign func(owner string)) error {
	own, err := s.blobOwner(ctx)
	if err != nil {
		return err
	}
	var ids []any
	enter := func() {
		err, ids = errors.Join(err, s.ledger(ctx, s.cfg.Blobs.Tag(), "enter", ids...).Err()), nil
	}
	for id, unlisted := range s.cfg.Blobs.List(ctx) {
		if err = errors.Join(err, unlisted); err != nil {
			return err
		}
		if owner := blob.OwnerOf(id); owner != own && owner != blob.NoOwner {
			foreign(owner)
		} else if ids = append(ids, id); len(ids) == stepSize {
			enter()
		}
	}
	enter()
	return err
}
