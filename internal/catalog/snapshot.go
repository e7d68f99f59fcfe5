package catalog

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/Masterminds/semver/v3"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/builtin"
	"github.com/fnfleet/fnfleet/internal/image"
)

// ErrUnknown means that no function has a name, or stands in for an image.
var ErrUnknown = errors.New("unknown function")

// rule sends some versions of a repository to a function.
type rule struct {
	versions *semver.Constraints // nil for any
	entry    *Entry
}

func (r rule) accepts(ref image.Reference) bool {
	if r.versions == nil {
		return true
	}
	version, err := semver.NewVersion(ref.Tag)
	return err == nil && r.versions.Check(version)
}

// Snapshot is the catalog at one moment.
type Snapshot struct {
	version string
	byName  map[string]*Entry
	byPool  map[string]*Entry
	rules   map[string][]rule // by repository, in the order in which they are tried
}

func newSnapshot(version string, defined []*Entry) *Snapshot {
	s := &Snapshot{version: version, byName: map[string]*Entry{}, byPool: map[string]*Entry{}, rules: map[string][]rule{}}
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
		for _, match := range entry.Function.Spec.Matches {
			// Both were checked when the function was defined; an empty range gives nil.
			ref, _ := image.Parse(match.Image)
			r := rule{entry: entry}
			if match.Versions != "" {
				r.versions, _ = semver.NewConstraint(match.Versions)
			}
			s.rules[ref.Repository] = append(s.rules[ref.Repository], r)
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

// Resolve returns the function of that name, or else the first that matches it as an image: defined
// functions in order of name, then built-in ones. It fails with [ErrUnknown] or [image.ErrMalformed].
func (s *Snapshot) Resolve(name string) (*Entry, error) {
	if entry := s.byName[name]; entry != nil {
		return entry, nil
	}
	ref, err := image.Parse(name)
	if err != nil {
		return nil, err
	}
	for _, r := range s.rules[ref.Repository] {
		if r.accepts(ref) {
			return r.entry, nil
		}
	}
	if rules := s.rules[ref.Repository]; len(rules) > 0 {
		return nil, fmt.Errorf("%w %q: %s stands in only for its versions %s", ErrUnknown, name, rules[0].entry.Function.Name, rules[0].versions)
	}
	return nil, fmt.Errorf("%w %q", ErrUnknown, name)
}
