package catalog

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/Masterminds/semver/v3"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/code/image"
	"github.com/fnfleet/fnfleet/internal/function/definition"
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
	s := &Snapshot{
		version: version, outdated: make(chan struct{}), byName: map[string]*Entry{}, byPool: map[string]*Entry{},
		defined: rules{}, shipped: rules{}, profiles: rules{},
	}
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
	return slices.SortedFunc(maps.Values(s.byName), func(a, b *Entry) int { return strings.Compare(a.Function.Name, b.Function.Name) })
}

// Len returns the number of functions.
func (s *Snapshot) Len() int { return len(s.byName) }

// ByName returns the function of a name, or nil.
func (s *Snapshot) ByName(name string) *Entry { return s.byName[name] }

// CheckSteps is [definition.CheckSteps] against this catalog.
func (s *Snapshot) CheckSteps(f *v1alpha1.Function) error {
	return definition.CheckSteps(f, func(name string) *v1alpha1.Function {
		if entry := s.byName[name]; entry != nil {
			return entry.Function
		}
		return nil
	})
}

// ByPool returns the function whose [Entry.Pool] has this id, or nil.
func (s *Snapshot) ByPool(id string) *Entry { return s.byPool[id] }

// Version grows with every change. Like a revision, it counts microseconds.
func (s *Snapshot) Version() int64 {
	version, _ := strconv.ParseInt(s.version, 10, 64) // an empty catalog has no version, which gives 0
	return version
}

// Outdated closes when the catalog has a newer snapshot in memory.
func (s *Snapshot) Outdated() <-chan struct{} { return s.outdated }

// ErrUnknown means that no function has a name, or stands in for an image.
var ErrUnknown = errors.New("unknown function")

// anyImage is the match of a profile for every image. With "/NAME" after it, it stands for any prefix.
const anyImage = "*"

// rule sends some versions of a repository to a function.
type rule struct {
	v1alpha1.ImageMatch
	versions *semver.Constraints
	entry    *Entry
}

func (r rule) accepts(ref image.Reference) bool {
	switch {
	case r.Tag != "":
		return ref.Digest == "" && (r.Tag == ref.Tag || image.InRange(r.Tag, ref.Range))
	case r.versions != nil:
		version, err := semver.NewVersion(ref.Tag)
		return err == nil && r.versions.Check(version)
	}
	return true
}

// rules are kept by repository, in the order in which they are tried.
type rules map[string][]rule

func (all rules) add(entry *Entry) {
	for _, match := range entry.Function.Spec.Matches {
		// The image and the range were validated when the function was defined.
		r, key := rule{ImageMatch: match, entry: entry}, match.Image
		if ref, err := image.Parse(key); err == nil {
			key = ref.Repository
		}
		if match.Versions != "" {
			r.versions, _ = semver.NewConstraint(match.Versions)
		}
		all[key] = append(all[key], r)
	}
}

// find returns the first function that accepts the version of ref under one of keys, or nil. Whatever its
// definition lists, a built-in function takes only a tag whose results it is known to give.
func (all rules) find(ref image.Reference, keys ...string) *Entry {
	for _, key := range keys {
		for _, r := range all[key] {
			switch {
			case !r.accepts(ref):
			case r.entry.Function.Spec.Builtin == "":
				return r.entry
			case ref.Digest == "" && r.entry.standIns[ref.Tag] != nil:
				return r.entry.standIns[ref.Tag]
			}
		}
	}
	return nil
}

// Query asks what a name means.
type Query struct {
	// Name is a function's, or an image reference.
	Name string
	// Range chooses among the tags that functions list, in place of the reference's own version.
	Range string
	Names image.Names
	// RunsImages says that the fleet has a backend for images, without which no profile applies.
	RunsImages bool
	// OnlyDefined keeps a built-in function from standing in for an image unless a definition says so.
	OnlyDefined bool
}

// Resolve returns the function of a name, or else the first that stands in for it as an image: defined
// functions in order of name, then built-in ones. An image that a profile names is meant to run itself,
// so no built-in stands in for it unasked. Resolve fails with [ErrUnknown] or [image.ErrMalformed].
func (s *Snapshot) Resolve(q Query) (*Entry, error) {
	if entry := s.byName[q.Name]; entry != nil {
		return entry, nil
	}
	written, err := image.Parse(q.Name)
	if err != nil {
		return nil, err
	}
	ref := q.Names.Qualify(written)
	ref.Range = cmp.Or(q.Range, ref.Range)
	keys := slices.Compact([]string{written.Repository, ref.Repository})

	shipped := s.shipped
	if q.OnlyDefined || q.RunsImages && s.profiles.find(ref, profileKeys(ref, q.Names)...) != nil {
		shipped = nil
	}
	if entry := cmp.Or(s.defined.find(ref, keys...), shipped.find(ref, keys...)); entry != nil {
		return entry, nil
	}

	var candidates []rule
	for _, key := range keys {
		candidates = slices.Concat(candidates, s.defined[key], shipped[key])
	}
	return nil, unknownImage(q.Name, candidates)
}

// unknownImage says what the rules for an image's repository offer in place of the version that was asked for.
func unknownImage(name string, candidates []rule) error {
	var offers []string
	for _, r := range candidates {
		if spec := &r.entry.Function.Spec; spec.Builtin != "" {
			return fmt.Errorf("%w %q: the built-in stands in only for %s of that image, so call that tag or the bare name, %s",
				ErrUnknown, name, strings.Join(builtin.Tags(spec.Builtin), " and "), spec.Builtin)
		}
		if offer := r.Tag + r.Versions; !slices.Contains(offers, offer) {
			offers = append(offers, offer)
		}
	}
	if len(offers) > 0 {
		return fmt.Errorf("%w %q: no function lists that version, only %s", ErrUnknown, name, strings.Join(offers, ", "))
	}
	return fmt.Errorf("%w %q", ErrUnknown, name)
}

// Profile returns the profile that names an image most exactly, or nil.
func (s *Snapshot) Profile(name string, names image.Names) *Entry {
	if len(s.profiles) == 0 {
		return nil
	}
	ref, _ := image.Parse(name) // a malformed name fails later, when the image is looked up
	ref = names.Qualify(ref)
	return s.profiles.find(ref, append(profileKeys(ref, names), anyImage)...)
}

// profileKeys returns the ways to name a qualified repository. All its spellings share one pool, so they
// must find the same profile.
func profileKeys(ref image.Reference, names image.Names) []string {
	keys, base := []string{ref.Repository}, path.Base(ref.Repository)
	if names.Qualify(image.Reference{Repository: base}).Repository == ref.Repository {
		keys = append(keys, base)
	}
	return append(keys, anyImage+"/"+base)
}
