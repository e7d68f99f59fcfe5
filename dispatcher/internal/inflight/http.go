package inflight

import (
	"errors"
	"io"
	"net/http"
	"os"
	"time"
)

// maxDiscarded bounds what is read of a refused body. It is the largest payload that a fleet can be set to hold whole.
const maxDiscarded = 256 << 20

// Admit counts each request as a call, and passes those over the limit to refuse.
func (lim *Limiter) Admit(next http.Handler, refuse func(http.ResponseWriter, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, c, err := lim.enter(r.Context())
		if err != nil {
			refuse(w, err)
			return
		}
		defer c.leave()
		next.ServeHTTP(w, r.WithContext(ctx))
	})
}

// Pace cuts off a caller that stalls in its request's body or in the response. No deadline runs between the two.
func (lim *Limiter) Pace(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		control := http.NewResponseController(w)
		extending := func(set func(time.Time) error) pace {
			return pace{extend: func() { _ = set(time.Now().Add(lim.StallTimeout)) }} // it fails only if the caller has gone
		}
		writer := &pacedWriter{ResponseWriter: w, limiter: lim, pace: extending(control.SetWriteDeadline)}
		defer writer.extend() // for what the server still has to flush
		if r.ContentLength == 0 {
			next.ServeHTTP(writer, r)
			return
		}

		body := &pacedBody{ReadCloser: r.Body, limiter: lim, pace: extending(control.SetReadDeadline)}
		body.extend() // the server reads some of what the handler does not
		r = r.WithContext(r.Context())
		r.Body = body
		next.ServeHTTP(writer, r)
		// Many clients send all of a refused body before they look for an answer, and would see only a broken connection.
		writer.extend()
		if body.err == nil && control.Flush() == nil {
			_, _ = io.CopyN(io.Discard, body, maxDiscarded)
		}
	})
}

type pacedBody struct {
	io.ReadCloser
	pace
	limiter *Limiter
	// err is how the body ended. No deadline is set after that, as it would cancel the request.
	err error
}

func (b *pacedBody) Read(p []byte) (n int, err error) {
	if b.err == nil {
		if n, b.err = b.move(p, b.ReadCloser.Read); errors.Is(b.err, os.ErrDeadlineExceeded) {
			b.err = b.limiter.stalled("the request sent")
		}
	}
	return n, b.err
}

type pacedWriter struct {
	http.ResponseWriter
	pace
	limiter *Limiter
}

func (w *pacedWriter) Write(p []byte) (written int, err error) {
	for written < len(p) && err == nil {
		var n int
		n, err = w.move(p[written:], w.ResponseWriter.Write)
		written += n
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		_ = w.limiter.stalled("the caller read")
	}
	return written, err
}

// FlushError is for [http.ResponseController]. No deadline runs from a flush to the next write, so a stream may be idle.
func (w *pacedWriter) FlushError() error {
	control := http.NewResponseController(w.ResponseWriter)
	w.extend()
	if err := control.Flush(); err != nil {
		return err
	}
	w.left = 0
	_ = control.SetWriteDeadline(time.Time{}) // it fails only if the caller has gone
	return nil
}

// Unwrap is for [http.ResponseController].
func (w *pacedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
