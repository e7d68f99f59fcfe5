package source

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/code/bundle"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

func lookArchive(s *v1alpha1.Source, o Options) string {
	a := s.Archive
	return digest("archive", strings.ToLower(a.SHA256), a.Data, o.loneName(archiveName(a)),
		strconv.FormatBool(s.KeepArchive), strconv.FormatBool(o.Unwrap))
}

// archiveName returns the last part of the URL's path, or "" for an archive that is given as data.
func archiveName(a *v1alpha1.ArchiveSource) string {
	u, err := url.Parse(a.URL)
	if err != nil {
		return ""
	}
	return baseName(u.Path)
}

func fetchArchive(ctx context.Context, s *v1alpha1.Source, o Options) (data []byte, err error) {
	a := s.Archive
	if a.URL != "" {
		data, err = download(ctx, a.URL)
	} else {
		data, err = base64.StdEncoding.DecodeString(a.Data)
	}
	if err != nil {
		return nil, err
	}
	if a.SHA256 != "" {
		sum := sha256.Sum256(data)
		if got := hex.EncodeToString(sum[:]); !strings.EqualFold(got, a.SHA256) {
			return nil, problem.Errorf(errInvalid, "the archive's checksum is %s, not %s", got, a.SHA256).
				WithFix("if the archive was meant to change, put the new one in archive.sha256")
		}
	}
	return Repack(archiveName(a), data, s.KeepArchive, o)
}

func download(ctx context.Context, address string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, problem.Errorf(errInvalid, "archive.url is not a URL")
	}
	shown := redact(request.URL)
	// Otherwise the client would unzip a .tar.gz that its server labels as an encoding, and the checksum would fail.
	request.Header.Set("Accept-Encoding", "identity")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, unreachable(ctx, shown, err)
	}
	defer func() { _ = response.Body.Close() }()

	switch code := response.StatusCode; code {
	case http.StatusOK:
	case http.StatusNotFound, http.StatusGone:
		return nil, problem.Errorf(errNotFound, "there is no archive at %s (HTTP %d)", shown, code).WithFix("correct archive.url")
	case http.StatusUnauthorized, http.StatusForbidden:
		return nil, problem.Errorf(errDenied, "%s refused the download (HTTP %d)", shown, code).
			WithFix("make the archive public, or put a signed URL that has not expired in archive.url")
	default:
		return nil, problem.Errorf(errUnavailable, "%s answered HTTP %d", shown, code).WithFix("check the URL and the server")
	}
	if response.ContentLength > bundle.MaxSize {
		return nil, oversized(shown)
	}
	data, err := io.ReadAll(io.LimitReader(response.Body, bundle.MaxSize+1))
	switch {
	case err != nil:
		return nil, unreachable(ctx, shown, err)
	case len(data) > bundle.MaxSize:
		return nil, oversized(shown)
	}
	return data, nil
}

var (
	archiveSuffix = regexp.MustCompile(`(?i)\.(zip|tar|tgz|tar\.(gz|bz2|xz|zst)|tbz2|txz|7z|rar)$`)
	// macOSMetadata matches the files that macOS adds to an archive.
	macOSMetadata = regexp.MustCompile(`(^|/)(__MACOSX(/|$)|\.DS_Store$|\._[^/]*$)`)
)

// Repack makes a bundle of a zip archive, a tar archive that may be gzipped, or else a single file. It tells them
// apart by content, so name may be "". With keep, an archive stays packed as a single file. It fails with a [problem.Error].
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
	case !shouldUnpack(name, data, keep):
		return []bundle.Entry{memoryFile(o.loneName(name), data)}, nil
	case isZip(data):
		entries, err = zipEntries(data)
	case isTar(data):
		entries, err = tarEntries(data)
	default:
		return nil, problem.Errorf(errInvalid, "%s is not a zip, tar or gzipped tar archive", shown).
			WithFix("make it one of those, or set keepArchive to pass it on as it is")
	}
	if err != nil {
		return nil, fmt.Errorf("unpack %s: %w", shown, err)
	}
	if entries = tidy(entries); !hasFile(entries) {
		return nil, problem.Errorf(errInvalid, "%s has no files", shown).WithFix("pack the function's folder again")
	}
	if o.Unwrap {
		entries = unwrap(entries)
	}
	return entries, nil
}

// shouldUnpack reports whether a file is to be treated as an archive. That includes one that only has an archive's
// name, so that an unsupported format is refused and not deployed as code.
func shouldUnpack(name string, data []byte, keep bool) bool {
	return !keep && (isZip(data) || isTar(data) || archiveSuffix.MatchString(name))
}

// tidy cleans names and drops macOS metadata. If a name repeats, the last entry wins, as tar --append intends.
func tidy(entries []bundle.Entry) []bundle.Entry {
	var kept []bundle.Entry
	seen := map[string]bool{".": true, "/": true}
	for _, e := range slices.Backward(entries) {
		if e.Name = path.Clean(e.Name); !seen[e.Name] && !macOSMetadata.MatchString(e.Name) {
			seen[e.Name] = true
			kept = append(kept, e)
		}
	}
	return kept
}

// unwrap takes entries from inside their top folder, if they have only one.
func unwrap(entries []bundle.Entry) []bundle.Entry {
	top, _, _ := strings.Cut(entries[0].Name, "/")
	// A top folder of "" or ".." must stay in the names, so that bundle.Write refuses them.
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
