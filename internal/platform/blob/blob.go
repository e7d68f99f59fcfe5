// Package blob keeps inputs and outputs that are too large for Redis, in a folder or on an S3 server. It seals each in
// chunks under a key of its own (chunks.go). It does not know which job needs a blob, or when one may go: package store does.
package blob

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"net/url"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"time"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/platform/sleep"
)

const (
	// Threshold is the size above which an input or output becomes a blob.
	Threshold = 1 << 20
	// MaxSize is the most that a fleet can be set to take.
	MaxSize = 5 << 30

	// NoOwner is the owner of blobs that any fleet may delete: those of probes, and all in a [Store.Private] store.
	NoOwner = "00000000"

	tagLength = 8
	// stallTimeout is how long a server has for an answer, or for the next bytes of one.
	stallTimeout = 15 * time.Second
	// probePause is how often a store that has failed is tried again.
	probePause = time.Second
)

// Ref is all that it takes to read a blob, and so is as secret as its content.
type Ref struct {
	// ID begins with the tag of its store, and then its owner.
	ID    string `json:"id"`
	Size  int64  `json:"size"`
	Key   []byte `json:"key"`
	Store string `json:"store"`
}

// Encode returns what [Decode] reads.
func (r *Ref) Encode() []byte {
	encoded, _ := json.Marshal(r) // none of its types can fail to encode
	return encoded
}

// Decode reads a reference that has been stored.
func Decode(encoded []byte) (*Ref, error) {
	ref := &Ref{}
	if err := json.Unmarshal(encoded, ref); err != nil || !idPattern.MatchString(ref.ID) || len(ref.Key) != keySize {
		return nil, problem.Errorf(fnfleetv1.ReasonBlobDamaged, "names a blob in a way that cannot be read").WithFix("submit the job again")
	}
	return ref, nil
}

var idPattern = regexp.MustCompile(`^[0-9a-f]{40}$`)

// TagOf returns the tag of the store that has the blob with an id.
func TagOf(id string) string { return id[:tagLength] }

// OwnerOf returns the owner of the blob with an id, which tells apart fleets that have one name and one store.
func OwnerOf(id string) string { return id[tagLength : tagLength+len(NoOwner)] }

// NewOwner returns a random owner.
func NewOwner() string { return randomHex(len(NoOwner)) }

func randomHex(digits int) string {
	random := make([]byte, digits/2)
	_, _ = rand.Read(random) // it never fails
	return hex.EncodeToString(random)
}

// driver stores objects by id. Its errors match [fs.ErrNotExist] only where the store answers and lacks the object.
type driver interface {
	// create begins an object, which cannot be read until it is committed.
	create(ctx context.Context, id string) (upload, error)
	// open reads from an offset. The reader gives [io.EOF] only at the object's true end.
	open(ctx context.Context, id string, offset int64) (io.ReadCloser, error)
	// remove deletes an object and its unfinished uploads, if there are any.
	remove(ctx context.Context, id string) error
	// list yields the names of objects and of unfinished uploads.
	list(ctx context.Context) iter.Seq2[string, error]
	isFull(err error) bool
	uploadMemory() int64
}

// upload is an object on its way to the store.
type upload interface {
	io.Writer
	commit() error
	// close frees what this process holds. What the store has of an unfinished upload is left to remove.
	close()
}

// Store is one fleet's blobs. It is safe for concurrent use.
//
// After a failure, calls of that kind fail at once until a probe succeeds. So a store that hangs holds up only the calls that were
// under way, and not a slot of a pod for each job that waits for it.
type Store struct {
	// Private says that no other fleet can use the store. It is set before any other use.
	Private bool

	driver
	name, tag string
	// life ends at Close.
	life    context.Context
	end     context.CancelFunc
	probing sync.WaitGroup

	mu                    sync.Mutex
	readFault, writeFault error
}

// Open returns the store at a URL, and does not touch it yet. A fleet's blobs are in a folder of its name there. getenv gives
// the variables of AWS's tools. No error repeats the URL, which may hold a secret by mistake.
func Open(rawURL, fleet string, getenv func(string) string) (*Store, error) {
	s := &Store{}
	u, err := url.Parse(strings.TrimSpace(rawURL))
	switch {
	case err != nil || u.Scheme != "file" && u.Scheme != "s3" || u.Opaque != "" || u.Fragment != "":
		return nil, invalid("it is no URL of a store", "write file:///PATH or s3://BUCKET/PREFIX")
	case u.User != nil:
		return nil, invalid("it has credentials", "put them in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
	case u.Scheme == "s3":
		prefix := strings.Trim(u.Path, "/")
		s.name = strings.TrimSuffix("s3://"+u.Host+"/"+prefix, "/")
		if s.driver, err = newS3(u.Host, strings.TrimPrefix(prefix+"/"+fleet+"/", "/"), u.Query(), getenv); err != nil {
			return nil, err
		}
	case u.Host != "" && u.Host != "localhost" || !filepath.IsAbs(u.Path) || u.RawQuery != "":
		return nil, invalid("it names no absolute path", "write three slashes and the path, as in file:///var/lib/fnfleet")
	default:
		s.name, s.driver = "file://"+filepath.Clean(u.Path), folder(filepath.Join(u.Path, fleet))
	}
	hash := sha256.Sum256([]byte(s.name))
	s.tag = hex.EncodeToString(hash[:])[:tagLength]
	s.life, s.end = context.WithCancel(context.Background())
	return s, nil
}

func invalid(cause, fix string) error {
	return problem.Errorf(problem.InvalidArgument, "%s", cause).WithFix("%s", fix)
}

// Close ends the store's probes.
func (s *Store) Close() {
	s.mu.Lock()
	s.end()
	s.mu.Unlock()
	s.probing.Wait()
}

// Name returns the store's URL less its parameters, or "" for a nil store. Processes share a store if they agree on this.
func (s *Store) Name() string {
	if s == nil {
		return ""
	}
	return s.name
}

// Tag is a short hash of the name, or "" for a nil store.
func (s *Store) Tag() string {
	if s == nil {
		return ""
	}
	return s.tag
}

// UploadMemory is what a [Writer] holds.
func (s *Store) UploadMemory() int64 { return s.uploadMemory() + sealedSize + chunkSize }

// NewID returns the id for a new blob.
func (s *Store) NewID(owner string) string { return s.tag + owner + randomHex(24) }

// Mismatch is the error of a process whose store, which may be nil, is not the one that a job uses. other names that.
func (s *Store) Mismatch(other string) error {
	own := "none"
	if s != nil {
		own = s.name
	}
	return problem.Errorf(fnfleetv1.ReasonBlobStoreUnavailable, "the job uses %s, and the process that has it has %s", other, own).
		WithFix("give every dispatcher and worker the same --blob-store")
}

// Remove deletes a blob, or what there is of its upload. A repeat does nothing.
func (s *Store) Remove(ctx context.Context, id string) error {
	ctx, cancel := context.WithTimeout(ctx, stallTimeout)
	defer cancel()
	return s.explain(s.remove(ctx, id))
}

// List yields the ids of all blobs and unfinished uploads, some perhaps twice. It passes over whatever else is in the store.
func (s *Store) List(ctx context.Context) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		for name, err := range s.list(ctx) {
			if err != nil {
				yield("", s.explain(err))
				return
			}
			if idPattern.MatchString(name) && TagOf(name) == s.tag && !yield(name, nil) {
				return
			}
		}
	}
}

// Check writes, reads, lists and deletes a small blob, which takes every right that a fleet needs.
func (s *Store) Check(ctx context.Context) error {
	if err := s.tryWrite(ctx); err != nil {
		return s.explain(err)
	}
	for _, err := range s.List(ctx) {
		return err
	}
	return nil
}

func (s *Store) tryWrite(ctx context.Context) error {
	id := s.NewID(NoOwner)
	up, err := s.create(ctx, id)
	if err != nil {
		return err
	}
	if _, err = up.Write(make([]byte, chunkSize)); err == nil {
		err = up.commit()
	}
	if up.close(); err == nil {
		err = s.tryRead(ctx, id)
	}
	if notRemoved := s.remove(ctx, id); err == nil {
		err = notRemoved
	}
	return err
}

func (s *Store) tryRead(ctx context.Context, id string) error {
	body, err := s.open(ctx, id, 0)
	if err != nil {
		return err
	}
	return body.Close()
}

// explain gives a driver's error its reason.
func (s *Store) explain(err error) error {
	switch {
	case err == nil:
		return nil
	case s.isFull(err):
		return problem.Errorf(fnfleetv1.ReasonBlobStoreFull, "the blob store %s is full", s.name).
			WithFix("give it more room, delete jobs, or shorten spec.keep or --result-ttl")
	}
	return problem.Errorf(fnfleetv1.ReasonBlobStoreUnavailable, "cannot use the blob store %s: %s", s.name, strings.ToValidUTF8(fmt.Sprintf("%.200v", err), "")).
		WithFix("check that it is there, and that this process may use it")
}

// WriteFault returns why no blob can be written at present, or nil.
func (s *Store) WriteFault() error { return s.fault(&s.writeFault) }

func (s *Store) fault(kind *error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return *kind
}

// failed explains the error of a read or a write, and has later ones fail with it until probe succeeds.
func (s *Store) failed(ctx context.Context, err error, kind *error, probe func(context.Context) error) error {
	if ctx.Err() != nil {
		return problem.From(ctx.Err())
	}
	err = s.explain(err)
	s.mu.Lock()
	defer s.mu.Unlock()
	if *kind == nil && s.life.Err() == nil {
		*kind = err
		s.probing.Go(func() {
			for fault := err; fault != nil && sleep.For(s.life, probePause); {
				ctx, cancel := context.WithTimeout(s.life, stallTimeout)
				fault = s.explain(probe(ctx))
				cancel()
				s.mu.Lock()
				*kind = fault
				s.mu.Unlock()
			}
		})
	}
	return err
}

func (s *Store) writeFailed(ctx context.Context, err error) error {
	return s.failed(ctx, err, &s.writeFault, s.tryWrite)
}

// readFailed is apart from writeFailed, because a full store can still be read, and running its jobs is what empties it.
func (s *Store) readFailed(ctx context.Context, err error) error {
	return s.failed(ctx, err, &s.readFault, func(ctx context.Context) error {
		if err := s.tryRead(ctx, s.NewID(NoOwner)); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	})
}
