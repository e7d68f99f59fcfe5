package catalog_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/fnfleet/fnfleet/internal/code/image"
	"github.com/fnfleet/fnfleet/internal/function/catalog"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

const kptImage = "ghcr.io/kptdev/krm-functions-catalog/set-namespace"

func TestResolve(t *testing.T) {
	c := catalog.New(testkit.Redis(t), fleet)
	define(t, c, fileA,
		function("z-any", "command: [cat], matches: [{image: example.com/fn}]"),
		function("b-wide", "command: [cat], matches: [{image: example.com/fn, versions: '>=1 <3'}, {image: example.com/ranged, versions: '1'}]"),
		function("a-narrow", "command: [cat], matches: [{image: example.com/fn, versions: '~1.2'}, {image: plain}, {image: docker.io/hub}]"),
		function("z-pinned", "command: [cat], matches: [{image: "+kptImage+", versions: 0.4.9}]"),
		cat("plain"),
	)
	digest := "@sha256:" + strings.Repeat("ab", 32)

	for name, tc := range map[string]struct {
		asked, want string
		err         error
	}{
		"a name":                            {asked: "b-wide", want: "b-wide"},
		"a name comes before a rule":        {asked: "plain", want: "plain"},
		"a tag makes it an image":           {asked: "plain:v1", want: "a-narrow"},
		"rules go in order of name":         {asked: "example.com/fn:v1.2.3", want: "a-narrow"},
		"outside the first range":           {asked: "example.com/fn:1.3", want: "b-wide"},
		"outside every range":               {asked: "example.com/fn:v3", want: "z-any"},
		"a tag that is no version":          {asked: "example.com/fn:latest", want: "z-any"},
		"a pre-release is in no range":      {asked: "example.com/fn:v1.2.3-rc1", want: "z-any"},
		"a digest has no version":           {asked: "example.com/fn" + digest, want: "z-any"},
		"a digest beside a tag":             {asked: "example.com/fn:v1.2.0" + digest, want: "a-narrow"},
		"another spelling of a repository":  {asked: "docker.io/library/hub:1", want: "a-narrow"},
		"a built-in by name":                {asked: "set-namespace", want: "set-namespace"},
		"a built-in by image":               {asked: kptImage + ":v0.4.1", want: "set-namespace"},
		"a built-in by short image":         {asked: "set-namespace:v0.4.1", want: "set-namespace"},
		"definitions come before built-ins": {asked: kptImage + ":v0.4.9", want: "z-pinned"},

		"an unknown name":                {asked: "nobody", err: catalog.ErrUnknown},
		"another registry":               {asked: "example.org/fn:v1.2.3", err: catalog.ErrUnknown},
		"a longer repository":            {asked: "example.com/fn/more:v1.2.3", err: catalog.ErrUnknown},
		"a digest against a range":       {asked: "example.com/ranged" + digest, err: catalog.ErrUnknown},
		"a version that is not built in": {asked: kptImage + ":v0.5.0", err: catalog.ErrUnknown},
		"nothing":                        {asked: "", err: image.ErrMalformed},
		"neither name nor image":         {asked: "Set Team", err: image.ErrMalformed},
	} {
		t.Run(name, func(t *testing.T) {
			var got string
			entry, err := c.Resolve(t.Context(), catalog.Query{Name: tc.asked})
			if err == nil {
				got = entry.Function.Name
			}
			if got != tc.want || !errors.Is(err, tc.err) {
				t.Errorf("got %q, %v; want %q, %v", got, err, tc.want, tc.err)
			}
		})
	}
}

func TestDefinitionShadowsABuiltInUntilItIsDeleted(t *testing.T) {
	c := catalog.New(testkit.Redis(t), fleet)
	shipped := testkit.Must(c.Resolve(t.Context(), catalog.Query{Name: kptImage + ":v0.4.1"}))

	own := put(t, c, function("set-namespace", "builtin: set-namespace, timeout: 5s"))
	if own.Source != catalog.SourceAPI || own.Pool.ID == shipped.Pool.ID {
		t.Errorf("got %+v, want the API's definition in a pool of its own", own)
	}
	if _, err := c.Resolve(t.Context(), catalog.Query{Name: kptImage + ":v0.4.1"}); !errors.Is(err, catalog.ErrUnknown) {
		t.Errorf("got error %v, want the built-in's images to go with it", err)
	}

	testkit.Check(t, c.Delete(t.Context(), false, "set-namespace"))
	if got := testkit.Must(c.Resolve(t.Context(), catalog.Query{Name: kptImage + ":v0.4.1"})); got.Pool.ID != shipped.Pool.ID {
		t.Errorf("got %+v, want the built-in again", got)
	}
}

func TestResolveAsksRedisOnlyForWhatItDoesNotKnow(t *testing.T) {
	rdb := testkit.Redis(t)
	c := catalog.New(rdb, fleet)
	put(t, catalog.New(rdb, fleet), cat("fn"))
	if _, err := c.Resolve(t.Context(), catalog.Query{Name: "fn"}); err != nil {
		t.Errorf("a function from another replica: %v", err)
	}
	if _, err := catalog.New(rdb, "another").Resolve(t.Context(), catalog.Query{Name: "fn"}); !errors.Is(err, catalog.ErrUnknown) {
		t.Errorf("another fleet got error %v, want ErrUnknown", err)
	}

	testkit.Check(t, rdb.Close())
	if _, err := c.Resolve(t.Context(), catalog.Query{Name: "fn"}); err != nil {
		t.Errorf("a known function without Redis: %v", err)
	}
	if _, err := c.Resolve(t.Context(), catalog.Query{Name: "other"}); err == nil || errors.Is(err, catalog.ErrUnknown) {
		t.Errorf("got error %v, want an outage not to pass for an unknown function", err)
	}
}

func TestABuiltInStandsInOnlyForTagsThatItMatches(t *testing.T) {
	c := catalog.New(testkit.Redis(t), fleet)
	define(t, c, fileA, function("mirror", "builtin: set-namespace, matches: [{image: example.com/mirror}]"))
	bare := testkit.Must(c.Resolve(t.Context(), catalog.Query{Name: "set-namespace"})).Pool
	if bare.Spec.StandIn() != "" {
		t.Errorf("the bare name stands in: %+v", bare.Spec)
	}
	for _, repository := range []string{kptImage, "gcr.io/kpt-fn/set-namespace", "example.com/mirror"} {
		p := testkit.Must(c.Resolve(t.Context(), catalog.Query{Name: repository + ":v0.4.1"})).Pool
		if p.Spec.BuiltinTag != "v0.4.1" || p.ID == bare.ID || c.Current().ByPool(p.ID).Pool != p {
			t.Errorf("%s: got %+v, want a current pool of that tag's own", repository, p)
		}
		for _, version := range []string{"", ":latest", ":unstable", ":v0.4", ":0.4.1", ":v0.4.0", ":v0.4.5", ":~0.4", ":v0.4.1@sha256:" + strings.Repeat("ab", 32)} {
			_, err := c.Resolve(t.Context(), catalog.Query{Name: repository + version})
			if !errors.Is(err, catalog.ErrUnknown) || !strings.Contains(err.Error(), "bare name, set-namespace") {
				t.Errorf("%s%s: got error %v, want one that offers the bare name", repository, version, err)
			}
		}
	}
}
