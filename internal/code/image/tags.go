package image

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"

	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

// maxTags bounds a list of tags, over all its pages.
const maxTags = 200_000

// tag returns the tag that a range means.
func (s *session) tag(ctx context.Context) (string, error) {
	constraint, err := semver.NewConstraint(s.ref.Range)
	if err != nil {
		return "", malformed(s.ref.String())
	}
	if s.ref.Tag != "" {
		_, err := s.puller.Head(ctx, s.repo.Tag(s.ref.Tag))
		if errors.Is(s.explain(err, badManifest, s.missing()), ErrUnusable) { // the library needs headers that some registries omit
			_, err = s.puller.Get(ctx, s.repo.Tag(s.ref.Tag))
		}
		if err = s.explain(err, badManifest, s.missing()); !errors.Is(err, ErrNotFound) {
			return s.ref.Tag, err
		}
	}
	tags, err := s.tags(ctx)
	if err != nil {
		return "", err
	}

	var newest []string
	for _, version := range newestFirst(tags) {
		if constraint.Check(version) {
			return version.Original(), nil
		}
		if len(newest) < 5 {
			newest = append(newest, version.Original())
		}
	}
	if len(newest) == 0 {
		return "", problem.Errorf(ErrNotFound, "image %s has no tag that is a version", s.ref).WithFix("name a tag, or push one such as v1.0.0")
	}
	return "", problem.Errorf(ErrNotFound, "no version matches image %s, whose newest are %s", s.ref, tame(strings.Join(newest, ", "))).
		WithFix("widen the range, or push a version in it")
}

// newestFirst returns the tags that are versions. Of equal ones, the most specific spelling comes first.
func newestFirst(tags []string) []*semver.Version {
	var versions []*semver.Version
	for _, tag := range tags {
		// Signatures and builds of single commits are no releases.
		if strings.HasPrefix(tag, "sha256-") || strings.Contains(tag, "-git-") {
			continue
		}
		if version, err := semver.NewVersion(tag); err == nil && IsTag(tag) {
			versions = append(versions, version)
		}
	}
	slices.SortFunc(versions, func(a, b *semver.Version) int {
		return cmp.Or(b.Compare(a), strings.Count(b.Original(), ".")-strings.Count(a.Original(), "."), strings.Compare(b.Original(), a.Original()))
	})
	return versions
}

// tags pages by itself, as the library's List has no bound.
func (s *session) tags(ctx context.Context) ([]string, error) {
	const bad = "a list of tags that cannot be read, or whose next page is elsewhere"
	lister, err := s.puller.Lister(ctx, s.repo)
	if err != nil {
		return nil, s.explain(err, bad, s.missing())
	}
	var tags []string
	for size, address := 0, ""; lister.HasNext(); {
		page, err := lister.Next(ctx)
		if err != nil { // the repository itself is there
			return nil, s.explain(err, bad, s.garbled("a list of tags that breaks off"))
		}
		if page.Next != "" && page.Next == address {
			return nil, s.garbled("a list of tags whose next page is the same")
		}
		tags, size, address = append(tags, page.Tags...), size+len(strings.Join(page.Tags, "")), page.Next
		if len(tags) > maxTags || size > 4*maxDocument {
			return nil, problem.Errorf(ErrUnusable, "image %s has too many tags to search", s.ref).WithFix("name a tag")
		}
	}
	return tags, nil
}
