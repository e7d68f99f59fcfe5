package blob

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"iter"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/s3utils"
)

const (
	// partSize is the least that S3 takes. The largest blob has about a tenth of the parts that it allows.
	partSize = 5 << 20
	// partTimeout bounds sending a part, and joining the parts.
	partTimeout = 2 * time.Minute
)

// bucket keeps each blob in an object under prefix. Every upload has parts, as its size is not known ahead.
type bucket struct {
	client       minio.Core
	name, prefix string
}

func newS3(name, prefix string, query url.Values, getenv func(string) string) (*bucket, error) {
	if s3utils.CheckValidBucketNameStrict(name) != nil {
		return nil, invalid("it does not begin with a bucket's name", "write s3://BUCKET/PREFIX, and name a server with ?endpoint=https://HOST:PORT")
	}
	for parameter := range query {
		if parameter != "endpoint" && parameter != "region" {
			return nil, invalid("it has an unknown parameter", "give only endpoint and region")
		}
	}
	region := cmp.Or(query.Get("region"), getenv("AWS_REGION"), getenv("AWS_DEFAULT_REGION"))
	endpoint, err := url.Parse(cmp.Or(query.Get("endpoint"), getenv("AWS_ENDPOINT_URL_S3"), getenv("AWS_ENDPOINT_URL"), "https://s3.amazonaws.com"))
	if err != nil || endpoint.Scheme != "http" && endpoint.Scheme != "https" || endpoint.Host == "" || endpoint.User != nil || strings.Trim(endpoint.Path, "/") != "" {
		return nil, invalid("its endpoint is no server's address", "write https://HOST[:PORT], or http:// for plaintext")
	}
	identity, err := credentialsOf(region, getenv)
	if err != nil {
		return nil, err
	}
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.DialContext = (&net.Dialer{Timeout: stallTimeout / 3}).DialContext
	transport.ResponseHeaderTimeout, transport.MaxIdleConnsPerHost, transport.DisableCompression = stallTimeout, 16, true
	client, err := minio.NewCore(endpoint.Host, &minio.Options{
		Creds: identity, Secure: endpoint.Scheme == "https", Region: region, Transport: transport, MaxRetries: 3,
	})
	if err != nil {
		return nil, invalid("its endpoint cannot be used: "+err.Error(), "correct it")
	}
	return &bucket{*client, name, prefix}, nil
}

// credentialsOf takes only what the environment names. The usual chain would go on to ask the machine's metadata address.
func credentialsOf(region string, getenv func(string) string) (*credentials.Credentials, error) {
	get := func(name string) string { return strings.TrimSpace(getenv(name)) } // a Secret's value often ends with a line break
	if id, secret := get("AWS_ACCESS_KEY_ID"), get("AWS_SECRET_ACCESS_KEY"); id != "" && secret != "" {
		return credentials.NewStaticV4(id, secret, get("AWS_SESSION_TOKEN")), nil
	}
	tokenFile := get("AWS_WEB_IDENTITY_TOKEN_FILE")
	if tokenFile == "" {
		return nil, invalid("there are no credentials for S3",
			"set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_WEB_IDENTITY_TOKEN_FILE and AWS_ROLE_ARN")
	}
	sts := &credentials.STSWebIdentity{
		STSEndpoint: cmp.Or(get("AWS_ENDPOINT_URL_STS"), get("AWS_ENDPOINT_URL"), "https://sts."+cmp.Or(region, "us-east-1")+".amazonaws.com"),
		RoleARN:     get("AWS_ROLE_ARN"),
	}
	credentials.WithWebIdentityTokenFile(tokenFile)(sts)
	return credentials.New(sts), nil
}

func (b *bucket) create(ctx context.Context, id string) (upload, error) {
	bounded, cancel := context.WithTimeout(ctx, stallTimeout)
	defer cancel()
	uploadID, err := b.client.NewMultipartUpload(bounded, b.name, b.prefix+id, minio.PutObjectOptions{})
	if err != nil {
		return nil, err
	}
	return &multipart{bucket: b, ctx: ctx, key: b.prefix + id, id: uploadID}, nil
}

type multipart struct {
	*bucket
	ctx     context.Context
	key, id string
	part    []byte
	sent    []minio.CompletePart
}

func (m *multipart) Write(p []byte) (int, error) {
	if m.part == nil {
		m.part = make([]byte, 0, m.uploadMemory())
	}
	if m.part = append(m.part, p...); len(m.part) < partSize {
		return len(p), nil
	}
	return len(p), m.send()
}

func (m *multipart) send() error {
	ctx, cancel := context.WithTimeout(m.ctx, partTimeout)
	defer cancel()
	// Each chunk has a seal already, so the part is not hashed for its signature as well.
	part, err := m.client.PutObjectPart(ctx, m.name, m.key, m.id, len(m.sent)+1, bytes.NewReader(m.part), int64(len(m.part)),
		minio.PutObjectPartOptions{DisableContentSha256: true})
	if err == nil {
		m.part, m.sent = m.part[:0], append(m.sent, minio.CompletePart{PartNumber: part.PartNumber, ETag: part.ETag})
	}
	return err
}

func (m *multipart) commit() error {
	if len(m.part) > 0 || m.sent == nil {
		if err := m.send(); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(m.ctx, partTimeout)
	defer cancel()
	_, err := m.client.CompleteMultipartUpload(ctx, m.name, m.key, m.id, m.sent, minio.PutObjectOptions{})
	return err
}

func (m *multipart) close() { m.part = nil }

func (b *bucket) open(ctx context.Context, id string, offset int64) (io.ReadCloser, error) {
	var options minio.GetObjectOptions
	if offset > 0 {
		_ = options.SetRange(offset, 0) // it fails only for a negative one
	}
	ctx, cancel := context.WithCancel(ctx)
	stall := time.AfterFunc(stallTimeout, cancel)
	defer stall.Stop()
	body, _, _, err := b.client.GetObject(ctx, b.name, b.prefix+id, options)
	if err == nil {
		return download{body, stall, cancel}, nil
	}
	cancel()
	switch answer := answerOf(err); {
	case answer.Code == minio.NoSuchKey:
		return nil, fs.ErrNotExist
	case answer.StatusCode == http.StatusRequestedRangeNotSatisfiable:
		return nil, errCut
	}
	return nil, errors.New(err.Error()) // a missing token file is no missing object
}

// download is a response's body that fails if a read stalls. No time runs between two reads.
type download struct {
	body   io.ReadCloser
	stall  *time.Timer
	cancel context.CancelFunc
}

func (d download) Read(p []byte) (int, error) {
	d.stall.Reset(stallTimeout)
	defer d.stall.Stop()
	return d.body.Read(p)
}

func (d download) Close() error {
	defer d.cancel()
	return d.body.Close()
}

func (b *bucket) remove(ctx context.Context, id string) error {
	if err := b.client.RemoveIncompleteUpload(ctx, b.name, b.prefix+id); err != nil && answerOf(err).Code != minio.NoSuchUpload {
		return err
	}
	return b.client.RemoveObject(ctx, b.name, b.prefix+id, minio.RemoveObjectOptions{})
}

func (b *bucket) list(ctx context.Context) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		for page := (minio.ListMultipartUploadsResult{IsTruncated: true}); page.IsTruncated; {
			var err error
			if page, err = b.client.ListMultipartUploads(ctx, b.name, b.prefix, page.NextKeyMarker, page.NextUploadIDMarker, "", 1000); err != nil {
				yield("", err)
				return
			}
			for _, unfinished := range page.Uploads {
				if !yield(strings.TrimPrefix(unfinished.Key, b.prefix), nil) {
					return
				}
			}
		}
		for object := range b.client.ListObjectsIter(ctx, b.name, minio.ListObjectsOptions{Prefix: b.prefix}) {
			if !yield(strings.TrimPrefix(object.Key, b.prefix), object.Err) {
				return
			}
		}
	}
}

func answerOf(err error) minio.ErrorResponse {
	answer, _ := errors.AsType[minio.ErrorResponse](err)
	return answer
}

// fullCodes are how servers say that they have no room, as S3 itself has no such answer.
var fullCodes = []string{"QuotaExceeded", "XMinioStorageFull", "XMinioAdminBucketQuotaExceeded"}

func (*bucket) isFull(err error) bool {
	answer := answerOf(err)
	return answer.StatusCode == http.StatusInsufficientStorage || slices.Contains(fullCodes, answer.Code)
}

func (*bucket) uploadMemory() int64 { return partSize + sealedSize }
