package catalog

import (
	"maps"
	"slices"
	"strconv"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/pod/builtin"
)

// Snapshot is the catalog at one moment.
type Snapshot struct {
	version string
	byName  map[string]*Entry
	byPool  map[string]*Entry
	// The rules of defined functions, of built-in ones and of profiles.
	defined, shipped, profiles rules
	outdated                   chan struct{}
}

func newSnapshot(version string, defined []*Entry) *Snapshot {
	s := &Snapshot{version: version, byName: map[string]*Entry{}, byPool: map[string]*Entry{}, defined: rules{}, shipped: rules{}, profiles: rules{}}
	s.outdated = make(chan struct{})
	for _, entry := range defined {
		s.byName[entry.Function.Name] = entry
	}
	ordered := s.Entries()
	for _, name := range builtin.Names() {
		if s.byName[name] == nil {
			f := &v1alpha1.Function{Spec: v1alpha1.FunctionSpec{Builtin: name, Matches: builtin.Images(name)}}
			f.Name = name
			s.byName[name] = newEntry(f, SourceBuiltin, 0)
			ordered = append(ordered, s.byName[name])
		}
	}
	for _, entry := range ordered {
		if entry.Pool != nil {
			s.byPool[entry.Pool.ID] = entry
		}
		for _, standIn := range entry.standIns {
			s.byPool[standIn.Pool.ID] = standIn
		}
		switch {
		case entry.Source == SourceBuiltin:
			s.shipped.add(entry)
		case entry.Function.Spec.IsProfile():
			s.profiles.add(entry)
		default:
			s.defined.add(entry)
		}
	}
	return s
}

// Entries returns every function, in order of name.
func (s *Snapshot) Entries() []*Entry {
	entries := make([]*Entry, 0, len(s.byName))
	for _, name := range slices.Sorted(maps.Keys(s.byName)) {
		entries = append(entries, s.byName[name])
	}
	return entries
}

// Len returns the number of functions.
func (s *Snapshot) Len() int { return len(s.byName) }

// ByName returns the function of a name, or nil.
func (s *Snapshot) ByName(name string) *Entry { return s.byName[name] }

// ByPool returns the function whose [Entry.Pool] has this id, or nil.
func (s *Snapshot) ByPool(id string) *Entry { return s.byPool[id] }

// Version grows with every change. Like a revision, it counts microseconds.
func (s *Snapshot) Version() int64 {
	version, _ := strconv.ParseInt(s.version, 10, 64) // that of an empty catalog is 0
	return version
}

// Outdated closes when the catalog has a newer snapshot in memory.
func (s *Snapshot) Outdated() <-chan struct{} { return s.outdated }
