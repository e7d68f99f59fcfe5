package rollout

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/function/catalog"
)

// List returns a function's revisions, newest first. hides picks the fields whose values the caller may not see.
func (m Manager) List(ctx context.Context, name string, hides func(field string) bool) (*fnfleetv1.ListRevisionsResponse, error) {
	e, err := m.Function(ctx, name)
	if err != nil {
		return nil, err
	}
	kept, err := m.Resolver.Catalog.Revisions(ctx, name)
	resp := &fnfleetv1.ListRevisionsResponse{Release: e.Release()}
	if len(kept) == 0 {
		return resp, err
	}
	numbers := make([]int32, len(kept))
	for i, r := range kept {
		numbers[i] = r.Pool.Number
	}
	tallies, err := m.Store.Tallies(ctx, kept[0].Pool, numbers...)
	if err != nil {
		return nil, err
	}
	release := resp.GetRelease()
	shares := map[int32]int32{release.GetRevision(): 100 - release.GetPercent(), release.GetCanary(): release.GetPercent()}
	for _, r := range slices.Backward(kept) {
		tally := tallies[r.Pool.Number]
		shown := &fnfleetv1.Revision{
			Number: r.Pool.Number, CreatedAt: timestamppb.New(r.At), By: r.By, Image: r.Pool.Spec.Image(), Commit: r.Commit,
			Percent: shares[r.Pool.Number], Calls: tally.Calls, Failures: tally.Failures, Rejection: r.Rejection,
		}
		if tally.Calls > 0 {
			shown.MeanLatency = durationpb.New(tally.Time / time.Duration(tally.Calls))
		}
		if before := slices.Index(numbers, r.Follows); before >= 0 {
			shown.Changes = changes(kept[before], r, hides)
		}
		resp.Revisions = append(resp.Revisions, shown)
	}
	return resp, nil
}

// changes returns the fields in which two revisions differ, in order of their paths.
func changes(before, after *catalog.Revision, hides func(field string) bool) (found []*fnfleetv1.Change) {
	was, is := fieldsOf(before), fieldsOf(after)
	either := maps.Clone(was)
	maps.Copy(either, is)
	for _, field := range slices.Sorted(maps.Keys(either)) {
		shown := func(value string) string {
			if value != "" && hides(field) {
				return "(hidden)"
			}
			return value
		}
		if was[field] != is[field] {
			found = append(found, &fnfleetv1.Change{Field: field, Before: shown(was[field]), After: shown(is[field])})
		}
	}
	return found
}

// fieldsOf returns a revision's values by their paths.
func fieldsOf(r *catalog.Revision) map[string]string {
	fields := map[string]string{"image": r.Pool.Spec.Image(), "commit": r.Commit}
	if code := r.Pool.Spec.Code; code != nil {
		fields["code"] = code.Artifact
	}
	if c := r.Pool.Spec.Container; c != nil {
		for object, version := range c.Inputs {
			fields["version of "+object] = version
		}
	}
	var spec any
	encoded, _ := json.Marshal(r.Spec) // it was decoded from JSON
	_ = json.Unmarshal(encoded, &spec)
	flatten(fields, "spec", spec)
	return fields
}

// flatten enters what is in a JSON value. An element of a list goes by its name if it has one, and a list of words is one value.
func flatten(fields map[string]string, path string, value any) {
	switch value := value.(type) {
	case string:
		fields[path] = value
		return
	case map[string]any:
		for name, member := range value {
			flatten(fields, path+"."+name, member)
		}
		if len(value) > 0 {
			return
		}
	case []any:
		objects := 0
		for i, element := range value {
			if object, ok := element.(map[string]any); ok {
				var label any = i
				if name, named := object["name"]; named {
					label = name
					delete(object, "name")
				}
				flatten(fields, fmt.Sprintf("%s[%v]", path, label), object)
				objects++
			}
		}
		if objects > 0 {
			return
		}
	}
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false) // a command's > and & stay readable
	_ = encoder.Encode(value)
	fields[path] = strings.TrimSpace(text.String())
}
