package httpapi

import (
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/fnfleet/fnfleet/dispatcher/internal/jobs"
)

// writePayload sends an input or an output, or the range of it that a GET asks for, in a way that no browser takes for a page.
// A fault before the first byte is returned. A later one breaks the connection, so that no client takes a part for the whole.
func writePayload(w http.ResponseWriter, r *request, payload *jobs.Payload) error {
	content := &watchedReader{ReadSeekCloser: payload.Reader()}
	defer func() { _ = content.Close() }()
	// A payload never changes, so no condition of the request matters. Several ranges are answered with the whole.
	plain := &http.Request{Method: r.Method, Header: http.Header{}}
	if wanted := r.Header.Get("Range"); r.Method != http.MethodPost && strings.HasPrefix(wanted, "bytes=") && !strings.Contains(wanted, ",") {
		plain.Header.Set("Range", wanted)
	}
	setJobHeaders(w, payload.Job)
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	held := &heldHeader{ResponseWriter: w}
	http.ServeContent(held, plain, "", time.Time{}, content)
	switch {
	case content.err == nil:
		held.release()
	case held.released:
		panic(http.ErrAbortHandler)
	default:
		w.Header().Del("Content-Range")
	}
	return content.err
}

// watchedReader keeps the error that [http.ServeContent] drops.
type watchedReader struct {
	io.ReadSeekCloser
	err error
}

func (r *watchedReader) Read(p []byte) (int, error) {
	n, err := r.ReadSeekCloser.Read(p)
	if err != io.EOF { //nolint:errorlint // a wrapped one is a fault
		r.err = err
	}
	return n, err
}

// heldHeader sends its status only with the first byte of the body.
type heldHeader struct {
	http.ResponseWriter
	status   int
	released bool
}

func (h *heldHeader) WriteHeader(status int) { h.status = status }

func (h *heldHeader) Write(p []byte) (int, error) {
	h.release()
	return h.ResponseWriter.Write(p)
}

func (h *heldHeader) release() {
	if !h.released {
		h.released = true
		h.ResponseWriter.WriteHeader(h.status)
	}
}
