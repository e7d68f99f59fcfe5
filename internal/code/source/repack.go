package source

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/code/bundle"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

var (
	archiveSuffix = regexp.MustCompile(`(?i)\.(zip|tar|tgz|tar\.(gz|bz2|xz|zst)|tbz2|txz|7z|rar)$`)
	// litter is what macOS adds to an archive.
	litter = regexp.MustCompile(`(^|/)(__MACOSX(/|$)|\.DS_Store$|\._[^/]*$)`)
)

// Repack makes a bundle of a zip archive, a tar archive that may be gzipped, or else a single file. The content
// tells which, and name may be "". With keep, an archive is a single file too. It fails with an [problem.Error].
func Repack(name string, data []byte, keep bool, o Options) (packed []byte, err error) {
	entries, err := fileEntries(baseName(name), data, keep, o)
	if err == nil {
		packed, err = bundle.Write(entries)
	}
	if err != nil {
		return nil, explain(context.Background(), err)
	}
	return packed, nil
}

func baseName(name string) string { return name[strings.LastIndex(name, "/")+1:] }

func fileEntries(name string, data []byte, keep bool, o Options) (entries []bundle.Entry, err error) {
	shown := cmp.Or(name, "the archive")
	switch {
	case len(data) > bundle.MaxSize:
		return nil, oversized(shown)
	case !opens(name, data, keep):
		return []bundle.Entry{memoryFile(o.loneName(name), data)}, nil
	case isZip(data):
		entries, err = zipEntries(data)
	case isTar(data):
		entries, err = tarEntries(data)
	default:
		return nil, problem.Errorf(fnfleetv1.ReasonSourceInvalid, "%s is not a zip, tar or gzipped tar archive", shown).
			WithFix("make it one of those, or set keepArchive to pass it on as it is")
	}
	if err != nil {
		return nil, fmt.Errorf("unpack %s: %w", shown, err)
	}
	if entries = tidy(entries); !hasFile(entries) {
		return nil, problem.Errorf(fnfleetv1.ReasonSourceInvalid, "%s has no files", shown).WithFix("pack the function's folder again")
	}
	if o.Unwrap {
		entries = unwrap(entries)
	}
	return entries, nil
}

// opens reports whether a file is to be unpacked. One that is only named as an archive is, so that it is refused.
func opens(name string, data []byte, keep bool) bool {
	return !keep && (isZip(data) || isTar(data) || archiveSuffix.MatchString(name))
}

// damaged is the error for an archive that its format's reader refuses.
func damaged(err error) error {
	return fmt.Errorf("it is damaged or cut short (%w); make it again", err)
}

// tidy cleans names and drops litter. Of entries with one name the last counts, as when an archive was added to.
func tidy(entries []bundle.Entry) []bundle.Entry {
	var kept []bundle.Entry
	seen := map[string]bool{".": true, "/": true}
	for _, e := range slices.Backward(entries) {
		if e.Name = path.Clean(e.Name); !seen[e.Name] && !litter.MatchString(e.Name) {
			seen[e.Name] = true
			kept = append(kept, e)
		}
	}
	return kept
}

// unwrap takes entries from inside their top folder, if they have only one.
func unwrap(entries []bundle.Entry) []bundle.Entry {
	top, _, _ := strings.Cut(entries[0].Name, "/")
	// A top of "" or ".." must stay, to be refused.
	if bundle.CheckName(top) != nil {
		return entries
	}
	var inside []bundle.Entry
	for _, e := range entries {
		if name, ok := strings.CutPrefix(e.Name, top+"/"); ok {
			e.Name = name
			inside = append(inside, e)
		} else if e.Name != top || !e.Mode.IsDir() {
			return entries
		}
	}
	return inside
}
