package artifact

import (
	"context"
	"io"
	"os"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

func TestTheFolderIsAnOCILayout(t *testing.T) {
	cfg := Config{Dir: t.TempDir()}
	ref := testkit.Must(parse(put(t, cfg, "aa", code)))
	artifact := testkit.Must(testkit.Must(layout.FromPath(cfg.Dir)).Image(ref.digest))
	body := testkit.Must(testkit.Must(artifact.Layers())[0].Compressed())
	defer func() { _ = body.Close() }()
	if got := testkit.Must(io.ReadAll(body)); string(got) != string(code) || string(testkit.Must(artifact.RawConfigFile())) != emptyConfig {
		t.Errorf("another reader finds %q", got)
	}

	testkit.Check(t, open(cfg).Collect(t.Context(), nil, 0))
	if left := testkit.Must(os.ReadDir(folder(cfg.Dir).path(blobsDir))); len(left) != 1 {
		t.Errorf("%v are left; want only the config", left)
	}
}

func TestADamagedFileIsBuiltAgain(t *testing.T) {
	cfg := Config{Dir: t.TempDir()}
	ref := put(t, cfg, "aa", code)
	for _, part := range []v1.Hash{digestOf(code), testkit.Must(parse(ref)).digest} {
		testkit.Check(t, os.WriteFile(folder(cfg.Dir).path(blob(part)), otherCode, 0o600))
		wantNoBundle(t, cfg, ref, ErrDamaged)
		wantFound(t, cfg, "aa", "")
		wantBundle(t, cfg, put(t, cfg, "aa", code), code)
	}
}

func TestALayoutOfOtherImagesIsLeftAlone(t *testing.T) {
	cfg := Config{Dir: t.TempDir()}
	theirs := testkit.Must(layout.Write(cfg.Dir, empty.Index))
	testkit.Check(t, theirs.AppendImage(empty.Image))
	_, err := open(cfg).Put(t.Context(), "", code)
	wantError(t, err, nil, "--artifact-dir")
	wantError(t, open(cfg).Collect(t.Context(), nil, 0), nil, "--artifact-dir")
	_, err = theirs.Bytes(testkit.Must(empty.Image.Digest()))
	testkit.Check(t, err)
}

func TestOnlyWritersWaitForTheLock(t *testing.T) {
	cfg := Config{Dir: t.TempDir()}
	ref := put(t, cfg, "", code)
	testkit.Check(t, folder(cfg.Dir).locked(t.Context(), func([]v1.Descriptor) error {
		wantBundle(t, cfg, ref, code)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		time.AfterFunc(20*lockPause, cancel) // a context that had already ended would fail Put without trying the lock
		_, err := open(cfg).Put(ctx, "", otherCode)
		wantError(t, err, context.Canceled, lockFile)
		return nil
	}))
}
