package source

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/object"
	"github.com/go-git/go-git/v5/plumbing/protocol/packp"
	"github.com/go-git/go-git/v5/plumbing/protocol/packp/capability"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

// recentCommits is how far behind a ref its former commit is looked for, before the whole history is fetched.
const recentCommits = 16

func lookGit(ctx context.Context, g *v1alpha1.GitSource, o Options) (Revision, error) {
	commit := strings.ToLower(g.Ref)
	if !isCommitID(commit) {
		r, err := newRemote(ctx, g, o)
		if err != nil {
			return Revision{}, err
		}
		session, refs, err := r.open(ctx)
		if err != nil {
			return Revision{}, err
		}
		_ = session.Close()
		tip, ok := findRef(refs, g.Ref)
		if !ok {
			return Revision{}, r.missingRef(refs)
		}
		commit = tip.commit.String()
	}
	return Revision{ID: digest("git", commit, baseDir(g)), Commit: commit}, nil
}

func fetchGit(ctx context.Context, g *v1alpha1.GitSource, id string, o Options) ([]byte, error) {
	if id == "" {
		rev, err := lookGit(ctx, g, o)
		if err != nil {
			return nil, err
		}
		id = rev.Commit
	}
	r, err := newRemote(ctx, g, o)
	if err != nil {
		return nil, err
	}
	commit, err := r.fetchCommit(ctx, plumbing.NewHash(id), false)
	if errors.Is(err, errFurtherBack) {
		commit, err = r.fetchCommit(ctx, plumbing.NewHash(id), true)
	}
	if err != nil {
		return nil, err
	}
	return packCommit(commit, baseDir(g))
}

func isCommitID(ref string) bool { return len(ref) == 40 && isHex(ref) }

func isHex(s string) bool { return strings.Trim(s, "0123456789abcdefABCDEF") == "" }

// baseDir has no slash at either end, and is "" for the top.
func baseDir(g *v1alpha1.GitSource) string { return path.Clean("/" + g.BaseDir)[1:] }

// tip is where a ref points. For an annotated tag the object is the tag, which is what a server lets one ask for.
type tip struct{ object, commit plumbing.Hash }

func tipOf(refs *packp.AdvRefs, name string) tip {
	return tip{refs.References[name], cmp.Or(refs.Peeled[name], refs.References[name])}
}

// findRef prefers a branch to a tag of the same name, as git clone does.
func findRef(refs *packp.AdvRefs, ref string) (tip, bool) {
	if (ref == "" || ref == "HEAD") && refs.Head != nil {
		return tip{*refs.Head, *refs.Head}, true
	}
	for _, name := range []string{"refs/heads/" + ref, "refs/tags/" + ref, ref} {
		if _, ok := refs.References[name]; ok {
			return tipOf(refs, name), true
		}
	}
	return tip{}, false
}

func (r *remote) missingRef(refs *packp.AdvRefs) error {
	const most = 8
	var names []string
	for _, name := range slices.Sorted(maps.Keys(refs.References)) {
		if ref := plumbing.ReferenceName(name); len(names) < most && (ref.IsBranch() || ref.IsTag()) {
			names = append(names, ref.Short())
		}
	}
	switch ref, some := r.git.Ref, strings.Join(names, ", "); {
	case ref == "":
		return problem.Errorf(fnfleetv1.ReasonSourceNotFound, "%s has no default branch", r.shown).WithFix("set git.ref to one such as: %s", some)
	case len(ref) >= 7 && isHex(ref):
		return problem.Errorf(fnfleetv1.ReasonSourceNotFound, "%s has no branch or tag %q", r.shown, ref).
			WithFix("for a commit, write all 40 digits of its id in git.ref")
	default:
		return problem.Errorf(fnfleetv1.ReasonSourceNotFound, "%s has no branch or tag %q", r.shown, ref).
			WithFix("push it, or set git.ref to one such as: %s", some)
	}
}

var errFurtherBack = errors.New("the commit is not among the ref's recent ones")

// fetchCommit asks for as little as the server allows. Unless thorough, it may give up with errFurtherBack.
func (r *remote) fetchCommit(ctx context.Context, id plumbing.Hash, thorough bool) (*object.Commit, error) {
	session, refs, err := r.open(ctx)
	if err != nil {
		return nil, err
	}
	defer func() { _ = session.Close() }()
	wants, depth := plan(refs, r.git.Ref, id, thorough)
	objects, err := r.download(ctx, session, refs.Capabilities, wants, depth)
	if err == nil {
		var commit *object.Commit
		if commit, err = object.GetCommit(objects, id); err == nil {
			return commit, nil
		}
	}
	switch {
	case !errors.Is(err, plumbing.ErrObjectNotFound):
		return nil, err
	case depth == recentCommits:
		return nil, errFurtherBack
	}
	return nil, problem.Errorf(fnfleetv1.ReasonSourceNotFound, "%s has no commit %s on any branch or tag", r.shown, id).
		WithFix("push it, or correct git.ref")
}

// plan chooses what to ask for to get a commit. A depth of 0 is the whole history.
func plan(refs *packp.AdvRefs, ref string, id plumbing.Hash, thorough bool) (wants []plumbing.Hash, depth int) {
	if refs.Head != nil && *refs.Head == id || refs.Capabilities.Supports(capability.AllowReachableSHA1InWant) {
		return []plumbing.Hash{id}, 1
	}
	for name := range refs.References {
		t := tipOf(refs, name)
		if t.commit == id {
			return []plumbing.Hash{t.object}, 1
		}
		if ref := plumbing.ReferenceName(name); ref.IsBranch() || ref.IsTag() {
			wants = append(wants, t.object)
		}
	}
	if moved, ok := findRef(refs, ref); ok {
		if !thorough {
			return []plumbing.Hash{moved.object}, recentCommits
		}
		wants = append(wants, moved.object)
	}
	return wants, 0
}
