package source

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/filemode"
	"github.com/go-git/go-git/v5/plumbing/format/packfile"
	"github.com/go-git/go-git/v5/plumbing/object"
	"github.com/go-git/go-git/v5/plumbing/protocol/packp"
	"github.com/go-git/go-git/v5/plumbing/protocol/packp/capability"
	"github.com/go-git/go-git/v5/storage/memory"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/code/bundle"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

// recentCommits is the depth of the first fetch for a commit that its ref has moved on from. If the commit is not
// among those, the whole history is fetched.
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
	if errors.Is(err, errNotRecent) {
		commit, err = r.fetchCommit(ctx, plumbing.NewHash(id), true)
	}
	if err != nil {
		return nil, err
	}
	return packCommit(commit, baseDir(g))
}

func isCommitID(ref string) bool { return len(ref) == 40 && isHex(ref) }

func isHex(s string) bool { return strings.Trim(s, "0123456789abcdefABCDEF") == "" }

// baseDir returns git.baseDir with no slash at either end, which is "" for the top of the repository.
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
		return problem.Errorf(errNotFound, "%s has no default branch", r.shown).WithFix("set git.ref to one such as: %s", some)
	case len(ref) >= 7 && isHex(ref):
		return problem.Errorf(errNotFound, "%s has no branch or tag %q", r.shown, ref).
			WithFix("for a commit, write all 40 digits of its id in git.ref")
	default:
		return problem.Errorf(errNotFound, "%s has no branch or tag %q", r.shown, ref).
			WithFix("push it, or set git.ref to one such as: %s", some)
	}
}

var errNotRecent = errors.New("the commit is not among the ref's recent ones")

// fetchCommit downloads as little as the server allows. Without fullHistory, it may fail with errNotRecent.
func (r *remote) fetchCommit(ctx context.Context, id plumbing.Hash, fullHistory bool) (*object.Commit, error) {
	session, refs, err := r.open(ctx)
	if err != nil {
		return nil, err
	}
	defer func() { _ = session.Close() }()
	wants, depth := planFetch(refs, r.git.Ref, id, fullHistory)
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
		return nil, errNotRecent
	}
	return nil, problem.Errorf(errNotFound, "%s has no commit %s on any branch or tag", r.shown, id).
		WithFix("push it, or correct git.ref")
}

// planFetch chooses what to ask for to get a commit. A depth of 0 is the whole history.
func planFetch(refs *packp.AdvRefs, ref string, id plumbing.Hash, fullHistory bool) (wants []plumbing.Hash, depth int) {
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
		if !fullHistory {
			return []plumbing.Hash{moved.object}, recentCommits
		}
		wants = append(wants, moved.object)
	}
	return wants, 0
}

// objectCost is about what an object takes in memory beside its content.
const objectCost = 512

func unpackObjects(ctx context.Context, pack []byte) (*memory.Storage, error) {
	if err := checkPackSize(ctx, pack); err != nil {
		return nil, err
	}
	objects := memory.NewStorage()
	return objects, packfile.UpdateObjectStorage(objects, bytes.NewReader(pack))
}

// checkPackSize refuses a pack that would unpack too large, before any of it takes memory.
func checkPackSize(ctx context.Context, pack []byte) error {
	scanner := packfile.NewScanner(bytes.NewReader(pack))
	_, count, err := scanner.Header()
	if err != nil {
		return err
	}
	var total uint64
	fits := func(size uint64) bool {
		total += min(size, bundle.MaxUnpacked) + objectCost
		return total <= bundle.MaxUnpacked
	}
	for range count {
		if err := ctx.Err(); err != nil {
			return err
		}
		header, err := scanner.NextObjectHeader()
		if err != nil {
			return err
		}
		if header.Length < 0 || !fits(uint64(header.Length)) {
			return bundle.ErrTooLarge
		}
		if !header.Type.IsDelta() {
			continue
		}
		// A delta starts with the sizes of its base and of its result.
		var start prefixWriter
		if _, _, err := scanner.NextObject(&start); err != nil {
			return err
		}
		_, _ = binary.ReadUvarint(&start.text)
		if size, err := binary.ReadUvarint(&start.text); err != nil {
			return err
		} else if !fits(size) {
			return bundle.ErrTooLarge
		}
	}
	return nil
}

func packCommit(commit *object.Commit, baseDir string) ([]byte, error) {
	tree, err := commit.Tree()
	if err != nil {
		return nil, err
	}
	for name := range strings.FieldsFuncSeq(baseDir, func(r rune) bool { return r == '/' }) {
		entry, err := tree.FindEntry(name)
		switch {
		case err != nil:
			return nil, problem.Errorf(errNotFound, "commit %.12s has no folder %q (%s)", commit.Hash, baseDir, foldersBeside(tree, name)).
				WithFix("correct git.baseDir or git.ref")
		case entry.Mode == filemode.Submodule:
			return nil, problem.Errorf(errNotFound, "%q is a submodule, and those are not fetched", name).
				WithFix("set git.url to its own repository")
		case entry.Mode != filemode.Dir:
			return nil, problem.Errorf(errNotFound, "%q is a file or a link in commit %.12s", name, commit.Hash).
				WithFix("set git.baseDir to a folder")
		}
		if tree, err = tree.Tree(name); err != nil {
			return nil, err
		}
	}
	entries, err := treeEntries(tree)
	if err != nil {
		return nil, err
	}
	if !hasFile(entries) {
		return nil, problem.Errorf(errNotFound, "commit %.12s has no files in %q", commit.Hash, "/"+baseDir).
			WithFix("correct git.baseDir or git.ref")
	}
	return bundle.Write(entries)
}

func foldersBeside(tree *object.Tree, name string) string {
	const most = 8
	var folders []string
	for _, e := range tree.Entries {
		if e.Mode == filemode.Dir && len(folders) < most {
			folders = append(folders, e.Name)
		}
	}
	if len(folders) == 0 {
		return fmt.Sprintf("no folders are where %s would be", name)
	}
	return fmt.Sprintf("where %s would be, it has %s", name, strings.Join(folders, ", "))
}

// treeEntries lists a tree. A submodule becomes an empty folder, as in git clone.
func treeEntries(tree *object.Tree) (entries []bundle.Entry, err error) {
	walker := object.NewTreeWalker(tree, true, nil)
	defer walker.Close()
	// The walk stops one entry over the limit, which is enough for bundle.Write to refuse it.
	for len(entries) <= bundle.MaxEntries {
		name, found, err := walker.Next()
		// The walker also returns io.EOF for a folder that it cannot read, but then with that folder's name.
		if errors.Is(err, io.EOF) && name == "" {
			break
		} else if err != nil {
			return nil, fmt.Errorf("read %q: %w", name, err)
		}
		e := bundle.Entry{Name: name, Mode: fs.ModeDir}
		if found.Mode.IsFile() {
			file, err := tree.TreeEntryFile(&found)
			if err != nil {
				return nil, fmt.Errorf("read %q: %w", name, err)
			}
			e.Mode, _ = found.Mode.ToOSFileMode()
			e.Size, e.Open = file.Size, file.Reader
		}
		if found.Mode == filemode.Symlink {
			if e.Target, err = readTarget(e.Open); err != nil {
				return nil, err
			}
		}
		entries = append(entries, e)
	}
	return entries, nil
}
