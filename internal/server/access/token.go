package access

import (
	"crypto/rand"
	"encoding/hex"
	"errors"
	"regexp"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

// TokenPrefix begins the tokens that [NewToken] makes, so that one can be told when it goes astray.
const TokenPrefix = "fnfleet_"

// tokenLike is the alphabet of RFC 6750, at a length that cannot be tried out.
var tokenLike = regexp.MustCompile(`[\w.~+/=-]{16,}`)

var errNoToken = errors.New("is not a token; make one with fnfleet token, or write at least 16 letters, digits and -._~+/= with no space")

// NewToken returns a random bearer token.
func NewToken() string { return TokenPrefix + rand.Text() }

// ParseToken returns the token that a file holds.
func ParseToken(file []byte) (string, error) {
	text, err := krm.Text(file)
	token := strings.TrimSpace(string(text))
	if err != nil || token == "" || tokenLike.FindString(token) != token {
		return "", errNoToken
	}
	return token, nil
}

// Redact hides whatever in a text could be a token.
func Redact(text string) string { return tokenLike.ReplaceAllString(text, "...") }

// Entry returns the lines of an access file that admit the holder of a token. They have only its hash.
func Entry(name, role string, functions []string, token string) ([]byte, error) {
	node := krm.Mapping()
	krm.Set(node, "name", krm.String(name))
	krm.Set(node, "role", krm.String(role))
	if functions != nil {
		list := &yaml.Node{Kind: yaml.SequenceNode, Style: yaml.FlowStyle}
		for _, pattern := range functions {
			list.Content = append(list.Content, krm.String(pattern))
		}
		krm.Set(node, "functions", list)
	}
	krm.Set(node, "tokenSHA256", krm.String(hex.EncodeToString(hashOf(token))))
	if _, err := parseEntry(node); err != nil {
		for errors.Unwrap(err) != nil {
			err = errors.Unwrap(err) // less its place in a file
		}
		return nil, err
	}
	return yaml.Marshal(krm.Sequence(node))
}
