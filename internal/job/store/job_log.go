package store

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"strconv"
	"strings"
	"time"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/platform/sleep"
	"github.com/fnfleet/fnfleet/internal/protocol/joblog"
)

// This file has a job's log while it runs and across its attempts, and its progress. lua/lib/log.lua describes how they are kept.

// AppendLog adds a part to the log of a running attempt. progress is the line that now reports the job's, or "" if that
// is unchanged. It returns the offset for the next part. If that is not the end of this one, the call's previous worker had
// stored more, and nothing has changed. It gives [ErrNotFound] once the attempt has lost its lease or the job has ended.
func (s *Store) AppendLog(ctx context.Context, a *Attempt, part joblog.Part, progress string) (next int64, _ error) {
	field := fmt.Sprintf("log %s %d", a.CallID, part.Offset)
	r := s.runBatched(ctx, call{script: "append_log", pool: poolOf(a.JobID), args: []any{
		a.Token, a.CallID, a.TaskID(), part.Offset, len(part.Data), field, a.key.Seal(part.Data, place(a.JobID, "", field)), a.encodeProgress(progress),
	}})
	if r.err == nil && !r.record.has("stored") {
		return 0, ErrNotFound
	}
	return r.record.int("stored"), r.err
}

// LogPart is a stretch of a job's log. Its offset counts the bytes of all attempts.
type LogPart struct {
	joblog.Part
	Attempt int32
}

// Log is a job's log from some offset on.
type Log struct {
	// Parts are in order. Where one begins past the end of the one before, the bytes between were not kept.
	Parts []LogPart
	// Ended says that no more will come.
	Ended bool
	// Expired says that the job's record has outlived its log.
	Expired bool
}

// ReadLog returns what a job has printed from an offset on, or [ErrNotFound]. Like [Store.Get], it waits a moment for
// the last of the log of a job that has just been cancelled.
func (s *Store) ReadLog(ctx context.Context, id string, offset int64) (Log, error) {
	if !jobIDPattern.MatchString(id) {
		return Log{}, ErrNotFound
	}
	for began := time.Now(); ; {
		reply := s.runBatched(ctx, call{script: "read_log", pool: poolOf(id), args: []any{taskOf(id), offset}})
		switch r := reply.record; {
		case reply.err != nil:
			return Log{}, reply.err
		case len(r) == 0 || r["expired"] == "deleted":
			return Log{}, ErrNotFound
		case !r.has("stopping") || time.Since(began) >= s.logWait || !sleep.For(ctx, 50*time.Millisecond):
			return s.decodeLog(r, offset)
		}
	}
}

func (s *Store) decodeLog(r record, offset int64) (Log, error) {
	log := Log{Ended: r.has("outcome"), Expired: r.has("expired")}
	if log.Expired || !r.has("entry1") && !r.has("log") {
		return log, nil
	}
	key, err := s.cfg.Keys.Find(r["sealKey"])
	add := func(header record, sealed string) error {
		isWhole, digest := header["field"] == "log", ""
		if isWhole {
			digest = r["digest"]
		}
		plain, err := key.Open([]byte(sealed), place(r["id"], digest, header["field"]))
		parts := []joblog.Part{{Data: plain}}
		if isWhole {
			parts = joblog.Parts(plain)
		}
		for _, part := range parts {
			part.Offset += header.int("position")
			if skip := max(0, offset-part.Offset); skip < int64(len(part.Data)) {
				log.Parts = append(log.Parts, LogPart{joblog.Part{Offset: part.Offset + skip, Data: part.Data[skip:]}, header.int32("attempt")})
			}
		}
		return err
	}
	for i := 1; err == nil && r.has("entry"+strconv.Itoa(i)); i++ {
		header, sealed, _ := strings.Cut(r["entry"+strconv.Itoa(i)], "\n")
		position, header, _ := strings.Cut(header, " ")
		attempt, field, _ := strings.Cut(header, " ")
		err = add(record{"position": position, "attempt": attempt, "field": field}, sealed)
	}
	if err == nil {
		err = add(record{"position": r["logEnd"], "attempt": r["attempts"], "field": "log"}, r["log"])
	}
	if err != nil {
		return Log{}, fmt.Errorf("the log of job %s %w", r["id"], err)
	}
	return log, nil
}

// endedLog is what finish.lua must know of a log to keep it for a job that runs again.
type endedLog struct {
	Attempt int32 `json:"attempt"`
	Size    int64 `json:"size"`
}

// endedLog is zero for a success, which needs none.
func (a *Attempt) endedLog(o *Outcome) endedLog {
	if len(o.Log) == 0 || o.Verdict == Succeeded {
		return endedLog{}
	}
	return endedLog{a.Number, joblog.Size(o.Log)}
}

// lastProgress returns the progress with which an attempt ended. Only today's agents report that themselves.
func (a *Attempt) lastProgress(o *Outcome) string {
	return a.encodeProgress(cmp.Or(a.Progress, joblog.LastProgress(o.Log)))
}

// encodeProgress gives "DONE TOTAL MESSAGE", or "" for a line that reports none. The message is sealed, and in base64.
func (a *Attempt) encodeProgress(line string) string {
	p, ok := joblog.ParseProgress(line)
	if !ok {
		return ""
	}
	message := a.key.Seal([]byte(p.Message), place(a.JobID, "", "progress"))
	return fmt.Sprintf("%g %g %s", p.Done, p.Total, base64.RawStdEncoding.EncodeToString(message))
}

// progress returns nil if the job has reported none. A message that cannot be opened is left out, as a listing must not
// fail for want of a key.
func (s *Store) progress(r record) *fnfleetv1.Progress {
	if !r.has("progress") {
		return nil
	}
	var (
		p       fnfleetv1.Progress
		encoded string
	)
	if _, err := fmt.Sscan(r["progress"], &p.Done, &p.Total, &encoded); err != nil { // there is no message
		return &p
	}
	sealed, _ := base64.RawStdEncoding.DecodeString(encoded)
	if key, err := s.cfg.Keys.Find(r["sealKey"]); err == nil {
		message, _ := key.Open(sealed, place(r["id"], "", "progress"))
		p.Message = string(message)
	}
	return &p
}
