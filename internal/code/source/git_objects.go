package source

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"

	"github.com/go-git/go-git/v5/plumbing/filemode"
	"github.com/go-git/go-git/v5/plumbing/format/packfile"
	"github.com/go-git/go-git/v5/plumbing/object"
	"github.com/go-git/go-git/v5/storage/memory"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/code/bundle"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

// objectCost is about what an object takes in memory beside its content.
const objectCost = 512

func unpackObjects(ctx context.Context, pack []byte) (*memory.Storage, error) {
	if err := weigh(ctx, pack); err != nil {
		return nil, err
	}
	objects := memory.NewStorage()
	return objects, packfile.UpdateObjectStorage(objects, bytes.NewReader(pack))
}

// weigh refuses a pack that would unpack too large, before any of it takes memory.
func weigh(ctx context.Context, pack []byte) error {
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
		var start head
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
			return nil, problem.Errorf(fnfleetv1.ReasonSourceNotFound, "commit %.12s has no folder %q (%s)", commit.Hash, baseDir, foldersBeside(tree, name)).
				WithFix("correct git.baseDir or git.ref")
		case entry.Mode == filemode.Submodule:
			return nil, problem.Errorf(fnfleetv1.ReasonSourceNotFound, "%q is a submodule, and those are not fetched", name).
				WithFix("set git.url to its own repository")
		case entry.Mode != filemode.Dir:
			return nil, problem.Errorf(fnfleetv1.ReasonSourceNotFound, "%q is a file or a link in commit %.12s", name, commit.Hash).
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
		return nil, problem.Errorf(fnfleetv1.ReasonSourceNotFound, "commit %.12s has no files in %q", commit.Hash, "/"+baseDir).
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

// treeEntries gives a submodule as an empty folder, as git clone does.
func treeEntries(tree *object.Tree) (entries []bundle.Entry, err error) {
	walker := object.NewTreeWalker(tree, true, nil)
	defer walker.Close()
	// One entry too many is enough for the bundle to be refused.
	for len(entries) <= bundle.MaxEntries {
		name, found, err := walker.Next()
		// The walker also ends, with a name, at a folder that it cannot read.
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
