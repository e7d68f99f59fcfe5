package remote

import (
	"cmp"
	"errors"
	"regexp"

	"google.golang.org/grpc/status"
)

// This file has all that is read from the text of gRPC's errors. gRPC keeps only the text of a failure to connect, even
// of one that [folderTLS] returned.

var (
	// transportWords are what gRPC's layers put around the cause of a failure to connect.
	transportWords = regexp.MustCompile(`(last )?connection error: |desc = |transport: |authentication handshake failed: |` +
		`Error while dialing: |dial tcp |error reading server preface: |\\?"`)
	// overLimit is how gRPC's libraries, in Go and in C, refuse a message. It captures the size and the limit.
	overLimit = regexp.MustCompile(`(?i)received message larger than max \((\d+) vs\. (\d+)\)`)
)

const fixAbsent = "start its server, or correct spec.endpoint"

// dialFailures explains the failures to connect to an endpoint. The first row that matches applies.
var dialFailures = []struct {
	text *regexp.Regexp
	// cause replaces gRPC's words, and fixWithTLS replaces fix for an endpoint with TLS, if they are set.
	cause, fix, fixWithTLS string
}{
	{text: regexp.MustCompile(`no children to pick from`), cause: "its name has no address", fix: fixAbsent},
	{text: regexp.MustCompile(`(^| )(tls|x509|spec\.tls\.dir): `), fix: "correct spec.tls, or the certificates"},
	// A server hangs up on a client whose TLS it rejects. So does one that is stopping, and a proxy with none behind it.
	{
		text:       regexp.MustCompile(`EOF|reset by peer|broken pipe`),
		fix:        fixAbsent + "; if it runs and serves TLS, set spec.tls",
		fixWithTLS: fixAbsent + "; if it runs, check that it takes the client certificate in spec.tls.dir",
	},
}

func explainDial(message string, withTLS bool) (cause, fix string) {
	for _, known := range dialFailures {
		if !known.text.MatchString(message) {
			continue
		}
		if withTLS {
			fix = known.fixWithTLS
		}
		return cmp.Or(known.cause, message), cmp.Or(fix, known.fix)
	}
	return message, fixAbsent
}

// connectError strips gRPC's layers from a failure to connect.
func connectError(err error) error {
	return errors.New(transportWords.ReplaceAllString(status.Convert(err).Message(), ""))
}
