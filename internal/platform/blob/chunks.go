package blob

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

// A blob is a row of chunks, each sealed with AES-256-GCM. The key is random and seals no other blob, so a chunk of another
// does not open. The nonce is the chunk's index, so neither does one that has moved. The size is in the Ref, so a cut shows.
// A reader is given no byte of a chunk until all of that has opened.

const (
	keySize    = 32
	chunkSize  = 64 << 10
	overhead   = 16
	sealedSize = chunkSize + overhead
)

func newAEAD(key []byte) cipher.AEAD {
	block, _ := aes.NewCipher(key) // neither call can fail for a key of this size
	aead, _ := cipher.NewGCM(block)
	return aead
}

func nonceOf(index int64) []byte {
	return binary.BigEndian.AppendUint64(make([]byte, 4, 12), uint64(index)) //nolint:gosec // an index is not negative
}

// Writer seals what it is given, and sends it to the store. It must be closed.
type Writer struct {
	ctx    context.Context
	store  *Store
	upload upload
	ref    Ref
	aead   cipher.AEAD
	// chunk holds what is not sealed yet, and has room for the seal.
	chunk []byte
	err   error
}

// Create begins the blob with an id from [Store.NewID].
func (s *Store) Create(ctx context.Context, id string) (*Writer, error) {
	if err := s.WriteFault(); err != nil {
		return nil, err
	}
	up, err := s.create(ctx, id)
	if err != nil {
		return nil, s.writeFailed(ctx, err)
	}
	ref := Ref{ID: id, Key: make([]byte, keySize), Store: s.name}
	_, _ = rand.Read(ref.Key) // it never fails
	return &Writer{ctx: ctx, store: s, upload: up, ref: ref, aead: newAEAD(ref.Key), chunk: make([]byte, 0, sealedSize)}, nil
}

func (w *Writer) Write(p []byte) (written int, _ error) {
	for written < len(p) && w.err == nil {
		n := min(len(p)-written, chunkSize-len(w.chunk))
		w.chunk, written = append(w.chunk, p[written:written+n]...), written+n
		if len(w.chunk) == chunkSize {
			w.flush()
		}
	}
	return written, w.err
}

func (w *Writer) flush() {
	sealed := w.aead.Seal(w.chunk[:0], nonceOf(w.ref.Size/chunkSize), w.chunk, nil)
	w.ref.Size, w.chunk = w.ref.Size+int64(len(w.chunk)), w.chunk[:0]
	if _, err := w.upload.Write(sealed); err != nil {
		w.err = w.store.writeFailed(w.ctx, err)
	}
}

// Commit returns once the store has the whole blob for good. Nothing may be written after it.
func (w *Writer) Commit() (*Ref, error) {
	if w.err == nil && len(w.chunk) > 0 {
		w.flush()
	}
	if w.err != nil {
		return nil, w.err
	}
	if err := w.upload.commit(); err != nil {
		return nil, w.store.writeFailed(w.ctx, err)
	}
	ref := w.ref // a pointer into the writer would keep its buffers
	return &ref, nil
}

// Close frees the writer. What it has sent of a blob that was not committed stays until [Store.Remove].
func (w *Writer) Close() { w.upload.close() }

// Reader reads a blob from any offset. It gives [io.EOF] only at the true end, and only bytes that are as they were written.
type Reader struct {
	ctx    context.Context
	store  *Store
	ref    *Ref
	aead   cipher.AEAD
	offset int64
	// plain is the chunk at index, opened within buffer. body, unless it is nil, is at the next chunk.
	buffer, plain []byte
	index         int64
	body          io.ReadCloser
}

// Reader returns a reader of a blob, which must be closed. The store may be nil, and is not asked before the first read.
func (s *Store) Reader(ctx context.Context, ref *Ref) (*Reader, error) {
	if s.Tag() != TagOf(ref.ID) {
		return nil, s.Mismatch("the blob store " + ref.Store)
	}
	return &Reader{ctx: ctx, store: s, ref: ref, aead: newAEAD(ref.Key), buffer: make([]byte, sealedSize), index: -1}, nil
}

// Read implements [io.Reader]. Even with an empty p, it fetches and checks the chunk at its offset.
func (r *Reader) Read(p []byte) (int, error) {
	if r.offset >= r.ref.Size {
		return 0, io.EOF
	}
	if index := r.offset / chunkSize; index != r.index {
		if err := r.load(index); err != nil {
			return 0, err
		}
	}
	n := copy(p, r.plain[r.offset%chunkSize:])
	r.offset += int64(n)
	return n, nil
}

func (r *Reader) load(index int64) (err error) {
	follows := r.body != nil && index == r.index+1
	r.index = -1
	sealed := r.buffer[:min(chunkSize, r.ref.Size-index*chunkSize)+overhead]
	// A server may close a connection while a function is slow to read, so a failure here only calls for a new one.
	if !follows || fill(r.body, sealed) != nil {
		_ = r.Close()
		if err := r.store.fault(&r.store.readFault); err != nil {
			return err
		}
		if r.body, err = r.store.open(r.ctx, r.ref.ID, index*sealedSize); err == nil {
			err = fill(r.body, sealed)
		}
	}
	if err == nil {
		if r.plain, err = r.aead.Open(sealed[:0], nonceOf(index), sealed, nil); err == nil {
			r.index = index
			return nil
		}
		err = errAltered
	}
	_ = r.Close()
	damaged := func(how string) *problem.Error {
		return problem.Errorf(fnfleetv1.ReasonBlobDamaged, "blob %s %s the store %s", r.ref.ID, how, r.store.name).WithFix("submit the job again")
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return damaged("is missing from").WithFix("check that all roles share that store and that nothing else deletes from it, and submit the job again")
	case errors.Is(err, errCut):
		return damaged("was cut short in")
	case errors.Is(err, errAltered):
		return damaged("was altered in")
	}
	return r.store.readFailed(r.ctx, err)
}

var errCut, errAltered = errors.New("the object ends early"), errors.New("a chunk does not open")

// fill is [io.ReadFull], except that it tells an object that is too short from a connection that has broken.
func fill(from io.Reader, p []byte) error {
	for len(p) > 0 {
		n, err := from.Read(p)
		if p = p[n:]; len(p) > 0 && err == io.EOF { // a wrapped one is a connection's end, not the object's
			return errCut
		} else if len(p) > 0 && err != nil {
			return err
		}
	}
	return nil
}

// Seek implements [io.Seeker].
func (r *Reader) Seek(offset int64, whence int) (int64, error) {
	switch whence {
	case io.SeekCurrent:
		offset += r.offset
	case io.SeekEnd:
		offset += r.ref.Size
	}
	if offset < 0 {
		return r.offset, fs.ErrInvalid
	}
	r.offset = offset
	return offset, nil
}

// Close lets go of the connection or file.
func (r *Reader) Close() error {
	if r.body == nil {
		return nil
	}
	defer func() { r.body = nil }()
	return r.body.Close()
}
