package httpapi

import (
	"context"
	"net/http"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
)

// log answers with a job's log. If that breaks off, so does the response: only one that ends well is the whole log.
func (a API) log(w http.ResponseWriter, r *request) error {
	follow, err := r.boolean("follow", false)
	if err != nil {
		return err
	}
	if follow = follow && r.Method != http.MethodHead; follow {
		leave, err := a.Limiter.Watch()
		if err != nil {
			return err
		}
		defer leave()
	}
	stream := &logStream{ctx: r.Context(), w: w, follow: follow}
	err = a.Service.ReadLog(&fnfleetv1.ReadLogRequest{Id: r.PathValue("id"), Follow: follow}, stream)
	switch {
	case err == nil:
		stream.begin()
	case stream.began:
		panic(http.ErrAbortHandler)
	}
	return err
}

// logStream is an HTTP response as the stream of ReadLog, which uses only the methods below.
type logStream struct {
	grpc.ServerStream
	ctx           context.Context
	w             http.ResponseWriter
	follow, began bool
}

func (s *logStream) Context() context.Context { return s.ctx }

// begin sends a function's text in a way that no browser takes for a page, and no proxy holds back.
func (s *logStream) begin() {
	if s.began {
		return
	}
	s.began = true
	header := s.w.Header()
	header.Set("Content-Type", "text/plain; charset=utf-8")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Content-Security-Policy", "default-src 'none'; sandbox")
	header.Set("Cache-Control", "no-store")
	header.Set("X-Accel-Buffering", "no")
	s.w.WriteHeader(http.StatusOK)
}

// SendHeader answers a follower at once, as its first line may be long in coming.
func (s *logStream) SendHeader(metadata.MD) error {
	if !s.follow {
		return nil
	}
	return s.Send(nil)
}

func (s *logStream) Send(resp *fnfleetv1.ReadLogResponse) error {
	s.begin()
	if _, err := s.w.Write(resp.GetData()); err != nil {
		return err
	}
	return http.NewResponseController(s.w).Flush()
}
