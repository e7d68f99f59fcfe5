// Package blobkit gives a test a blob store of each kind, and reaches into it behind the fleet's back. The S3 server is SeaweedFS, on loopback.
package blobkit

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

// These are the S3 server's bucket and credentials.
const (
	Bucket    = "blobs"
	AccessKey = "test-access-key"
	SecretKey = "test-secret-key"
)

// fleet is the one whose blobs a [Place] shows.
const fleet = "default"

// Place is an empty store.
type Place struct {
	// URL is for --blob-store, and Env has the variables that go with it.
	URL string
	Env []string
	// Dir is set for a folder, and Endpoint for a server.
	Dir, Endpoint string

	client *minio.Client
}

// Kinds has a function that starts a store, for each kind.
var Kinds = map[string]func(testing.TB) *Place{"folder": Folder, "s3": S3}

// Folder returns a store in a folder.
func Folder(tb testing.TB) *Place {
	tb.Helper()
	dir := filepath.Join(tb.TempDir(), "store")
	testkit.Check(tb, os.Mkdir(dir, 0o700))
	return &Place{URL: "file://" + dir, Dir: dir}
}

// S3 starts SeaweedFS. Without weed on PATH, CI fails, and other machines skip the test.
func S3(tb testing.TB) *Place {
	tb.Helper()
	if _, err := exec.LookPath("weed"); err != nil && os.Getenv("CI") == "" {
		tb.Skip("this test needs SeaweedFS's weed on PATH")
	}
	dir := tb.TempDir()
	args := []string{
		"-logtostderr", "server", "-dir", dir, "-ip", "127.0.0.1", "-ip.bind", "127.0.0.1", "-master.peers", "none", "-master.telemetry=false",
		"-master.volumeSizeLimitMB", "2048", "-volume.max", "32", "-volume.preStopSeconds", "0", "-s3", "-s3.port.iceberg", "0",
	}
	var address string // the last is that of S3
	for flag := range strings.FieldsSeq("master.port master.port.grpc volume.port volume.port.grpc filer.port filer.port.grpc s3.port.grpc s3.port") {
		address = testkit.FreeAddress(tb)
		_, port, _ := net.SplitHostPort(address)
		args = append(args, "-"+flag, port)
		tb.Cleanup(func() { // it also makes a socket for most ports, and always in /tmp
			for _, socket := range testkit.Must(filepath.Glob("/tmp/seaweedfs-*-" + port + ".sock")) {
				_ = os.Remove(socket)
			}
		})
	}
	p := &Place{
		URL: fmt.Sprintf("s3://%s/tests?endpoint=http://%s", Bucket, address), Endpoint: "http://" + address,
		Env:    []string{"AWS_ACCESS_KEY_ID=" + AccessKey, "AWS_SECRET_ACCESS_KEY=" + SecretKey},
		client: testkit.Must(minio.New(address, &minio.Options{Creds: credentials.NewStaticV4(AccessKey, SecretKey, ""), Region: "us-east-1", MaxRetries: 1})),
	}
	log := testkit.Must(os.Create(filepath.Join(dir, "log")))
	defer func() { _ = log.Close() }()
	cmd := exec.Command("weed", args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.Env = dir, log, log, append([]string{"HOME=" + dir, "TMPDIR=" + dir}, p.Env...)
	server := testkit.Start(tb, cmd)
	testkit.Within(tb, 4*testkit.WaitTimeout, 100*time.Millisecond, "SeaweedFS takes an object", func() bool {
		if server.Exited() {
			tb.Fatalf("SeaweedFS has exited:\n%s", testkit.Must(os.ReadFile(log.Name())))
		}
		_ = p.client.MakeBucket(tb.Context(), Bucket, minio.MakeBucketOptions{}) // it fails once there is one
		_, err := p.client.PutObject(tb.Context(), Bucket, "ready", bytes.NewReader(make([]byte, 1<<16)), 1<<16, minio.PutObjectOptions{})
		return err == nil
	})
	return p
}

// Getenv returns a variable of Env.
func (p *Place) Getenv(name string) string {
	for _, variable := range p.Env {
		if value, ok := strings.CutPrefix(variable, name+"="); ok {
			return value
		}
	}
	return ""
}

const prefix = "tests/" + fleet + "/"

// Names returns those of the blobs, and of the unfinished uploads.
func (p *Place) Names() (finished, unfinished []string) {
	if p.client == nil {
		entries, _ := os.ReadDir(filepath.Join(p.Dir, fleet)) // the first upload makes it
		for _, entry := range entries {
			if name, isPart := strings.CutSuffix(entry.Name(), ".part"); isPart {
				unfinished = append(unfinished, name)
			} else {
				finished = append(finished, name)
			}
		}
		return finished, unfinished
	}
	for _, upload := range testkit.Must(minio.Core{Client: p.client}.ListMultipartUploads(context.Background(), Bucket, "", "", "", "", 1000)).Uploads {
		unfinished = append(unfinished, strings.TrimPrefix(upload.Key, prefix))
	}
	for object := range p.client.ListObjectsIter(context.Background(), Bucket, minio.ListObjectsOptions{Prefix: prefix, Recursive: true}) {
		finished = append(finished, strings.TrimPrefix(testkit.Must(object.Key, object.Err), prefix))
	}
	return finished, unfinished
}

// Read returns a blob as it is stored.
func (p *Place) Read(id string) []byte {
	if p.client == nil {
		return testkit.Must(os.ReadFile(filepath.Join(p.Dir, fleet, id)))
	}
	object := testkit.Must(p.client.GetObject(context.Background(), Bucket, prefix+id, minio.GetObjectOptions{}))
	defer func() { _ = object.Close() }()
	return testkit.Must(io.ReadAll(object))
}

// Write replaces a blob as it is stored.
func (p *Place) Write(id string, stored []byte) {
	if p.client == nil {
		testkit.Must(0, os.WriteFile(filepath.Join(p.Dir, fleet, id), stored, 0o600))
		return
	}
	testkit.Must(p.client.PutObject(context.Background(), Bucket, prefix+id, bytes.NewReader(stored), int64(len(stored)), minio.PutObjectOptions{}))
}
