package agent

import (
	"sync"
	"time"
)

const (
	// replenishDelay lets a call's answer reach its caller before the next process competes for a core.
	replenishDelay = 2 * time.Millisecond
	// unhurriedDelay leaves time for a slow answer too. It applies while another process is ready for the next call.
	unhurriedDelay = 10 * time.Millisecond
	// maxAhead bounds the memory that waiting processes hold in a pod with many slots.
	maxAhead = 8
)

// starter hands out processes. Where it may, it starts them ahead of their calls, which takes the
// program's start-up off the caller's path. Each still serves one call.
type starter struct {
	program *program

	mu       sync.Mutex
	ahead    bool
	slots    int
	waiting  []*process
	starting int
}

func newStarter(p *program, ahead bool, slots int) *starter {
	s := &starter{program: p, ahead: ahead, slots: slots}
	go s.fill()
	return s
}

// take returns a process that has had no input, and whether it was waiting. Only one that was not gets env.
func (s *starter) take(slots int, env []string) (_ *process, ahead bool, _ error) {
	for {
		p := s.oldest(slots)
		if p == nil {
			p, err := s.program.start(env...)
			return p, false, err
		}
		if !p.hasExited() && p.version.equal(s.program.version()) {
			return p, true, nil
		}
		if p.hasExited() {
			// It does not wait for its input, so it has acted with no call to act for.
			s.close()
		}
		p.discard()
	}
}

func (s *starter) oldest(slots int) *process {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.slots = slots
	if len(s.waiting) == 0 {
		return nil
	}
	p := s.waiting[0]
	s.waiting = s.waiting[1:]
	return p
}

// replenish replaces the process of a call that has ended.
func (s *starter) replenish() {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case len(s.waiting) > 0:
		time.AfterFunc(unhurriedDelay, s.fill)
	case s.ahead:
		time.AfterFunc(replenishDelay, s.fill)
	}
}

func (s *starter) fill() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.ahead && len(s.waiting)+s.starting < min(s.slots, maxAhead) {
		s.starting++
		s.mu.Unlock()
		p, err := s.program.start()
		s.mu.Lock()
		s.starting--
		switch {
		case err != nil:
			return // the next call starts its own, and reports the cause
		case s.ahead:
			s.waiting = append(s.waiting, p)
		default:
			p.discard()
		}
	}
}

// close kills the waiting processes. From then on each is started on demand.
func (s *starter) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ahead = false
	for _, p := range s.waiting {
		p.discard()
	}
	s.waiting = nil
}
