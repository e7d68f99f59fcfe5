package image

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"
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
		if _, _, err := s.fetch(ctx, http.MethodHead, s.url("manifests/"+s.ref.Tag), manifestTypes); !errors.Is(err, ErrNotFound) {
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
		return "", Errorf(ErrNotFound, "image %s has no tag that is a version; name a tag, or push one such as v1.0.0", s.ref)
	}
	return "", Errorf(ErrNotFound, "no version matches image %s, whose newest are %s; widen the range, or push a version in it", s.ref, tame(strings.Join(newest, ", ")))
}

// newestFirst returns the tags that are versions. Of equal ones, the most specific spelling comes first.
func newestFirst(tags []string) []*semver.Version {
	var versions []*semver.Version
	for _, tag := range tags {
		// Signatures and builds of single commits are no releases.
		if strings.HasPrefix(tag, "sha256-") || strings.Contains(tag, "-git-") {
			continue
		}
		if version, err := semver.NewVersion(tag); err == nil && isTag(tag) {
			versions = append(versions, version)
		}
	}
	slices.SortFunc(versions, func(a, b *semver.Version) int {
		return cmp.Or(b.Compare(a), strings.Count(b.Original(), ".")-strings.Count(a.Original(), "."), strings.Compare(b.Original(), a.Original()))
	})
	return versions
}

var nextLink = regexp.MustCompile(`<([^>]+)>[^,]*;\s*rel="?next\b`)

func (s *session) tags(ctx context.Context) ([]string, error) {
	var tags []string
	// ECR refuses a larger page.
	for address, size := s.url("tags/list?n=1000"), 0; ; {
		body, header, err := s.fetch(ctx, http.MethodGet, address, "application/json")
		if size > 0 && errors.Is(err, ErrNotFound) { // the repository itself is there
			return nil, s.garbled("a list of tags that breaks off")
		}
		if err != nil {
			return nil, err
		}
		var page struct {
			Tags []string `json:"tags"`
		}
		if json.Unmarshal(body, &page) != nil {
			return nil, s.garbled("a list of tags that cannot be read")
		}
		tags, size = append(tags, page.Tags...), size+len(body)
		if len(tags) > maxTags || size > 4*maxDocument {
			return nil, Errorf(ErrUnusable, "image %s has too many tags to search; name a tag", s.ref)
		}

		link := nextLink.FindStringSubmatch(strings.Join(header.Values("Link"), ","))
		if link == nil {
			return tags, nil
		}
		next, err := url.Parse(address)
		if err == nil {
			next, err = next.Parse(link[1])
		}
		if err != nil || !strings.EqualFold(next.Host, s.repo.RegistryStr()) || next.String() == address {
			return nil, s.garbled("a list of tags whose next page is elsewhere, or the same")
		}
		address = next.String()
	}
}
