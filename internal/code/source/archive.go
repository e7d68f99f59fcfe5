package source

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/code/bundle"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

func lookArchive(s *v1alpha1.Source, o Options) string {
	a := s.Archive
	return digest("archive", strings.ToLower(a.SHA256), a.Data, o.loneName(archiveName(a)),
		strconv.FormatBool(s.KeepArchive), strconv.FormatBool(o.Unwrap))
}

// archiveName is the last part of the URL's path. Data has no name.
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
			return nil, problem.Errorf(fnfleetv1.ReasonSourceInvalid, "the archive's checksum is %s, not %s", got, a.SHA256).
				WithFix("if the archive was meant to change, put the new one in archive.sha256")
		}
	}
	return Repack(archiveName(a), data, s.KeepArchive, o)
}

func download(ctx context.Context, address string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, problem.Errorf(fnfleetv1.ReasonSourceInvalid, "archive.url is not a URL")
	}
	shown := show(request.URL)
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
		return nil, problem.Errorf(fnfleetv1.ReasonSourceNotFound, "there is no archive at %s (HTTP %d)", shown, code).WithFix("correct archive.url")
	case http.StatusUnauthorized, http.StatusForbidden:
		return nil, problem.Errorf(fnfleetv1.ReasonSourceDenied, "%s refused the download (HTTP %d)", shown, code).
			WithFix("make the archive public, or put a signed URL that has not expired in archive.url")
	default:
		return nil, problem.Errorf(fnfleetv1.ReasonSourceUnavailable, "%s answered HTTP %d", shown, code).WithFix("check the URL and the server")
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

func oversized(what string) error {
	return problem.Errorf(fnfleetv1.ReasonSourceInvalid, "%v: %s is over %d MiB", bundle.ErrTooLarge, what, bundle.MaxSize>>20).
		WithFix("leave out what the function does not need")
}
