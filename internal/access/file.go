package access

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/fnfleet/fnfleet/internal/krm"
)

// The roles of callers.
const (
	RoleCall       = "call"
	RoleAdminister = "administer"
)

var (
	callerName      = regexp.MustCompile(`^[a-zA-Z0-9][\w.@-]{0,62}$`)
	certificateName = regexp.MustCompile(`^(CN=|DNS:|URI:)\S`)
	functionPattern = regexp.MustCompile(`^[\w.:/@*+-]+$`)
)

// entry is a caller with what it must show: a token, a certificate, or both.
type entry struct {
	Caller
	// hash is the token's SHA-256.
	hash        []byte
	certificate string
}

// parse reads an access file. No error quotes a token, wherever in the file it has slipped to.
func parse(file []byte) ([]entry, error) {
	entries, err := parseList(file)
	if syntax, ok := errors.AsType[*krm.SyntaxError](err); ok && strings.HasSuffix(syntax.Cause, "appears twice") {
		syntax.Fix = `remove one, or begin the next caller with "- "`
	}
	if err != nil {
		return nil, errors.New(Redact(err.Error()))
	}
	return entries, nil
}

func parseList(file []byte) (entries []entry, err error) {
	// A file is empty while it is being written. One that has only comments is meant to admit nobody.
	if len(file) == 0 {
		return nil, errors.New("it is empty; add the lines that fnfleet token prints, or write [] to admit nobody")
	}
	docs, err := krm.Parse(file)
	if err != nil {
		return nil, err
	}
	var expander krm.Expander
	for _, doc := range docs {
		list, err := expander.Expand(doc.Content[0])
		if err != nil {
			return nil, err
		}
		if list.Kind != yaml.SequenceNode {
			return nil, faultf(list, `the file is not a list; begin each caller with "- name:"`)
		}
		for _, node := range list.Content {
			e, err := parseEntry(node)
			if err != nil {
				return nil, err
			}
			if i := slices.IndexFunc(entries, e.rivals); i >= 0 {
				return nil, faultf(node, "%s has the token or the certificate of %s; give each its own", e.Name, entries[i].Name)
			}
			entries = append(entries, e)
		}
	}
	return entries, nil
}

// rivals reports whether the same request would find both entries.
func (e entry) rivals(other entry) bool {
	return bytes.Equal(e.hash, other.hash) && (e.hash != nil || e.certificate == other.certificate)
}

func parseEntry(node *yaml.Node) (e entry, err error) {
	if !krm.IsMapping(node) {
		return e, faultf(node, `this is not a caller; write its fields as "name: value"`)
	}
	for pair := range slices.Chunk(node.Content, 2) {
		if err := e.set(pair[0].Value, pair[1]); err != nil {
			return e, faultf(pair[0], "%q %v", pair[0].Value, err)
		}
	}
	switch {
	case e.Name == "":
		return e, faultf(node, "the caller has no name; add one")
	case krm.Get(node, "role") == nil:
		return e, faultf(node, `%s has no role; add "role: call" or "role: administer"`, e.Name)
	case e.hash == nil && e.certificate == "":
		return e, faultf(node, "%s has no token, tokenSHA256 or certificate; add one", e.Name)
	}
	return e, nil
}

func (e *entry) set(field string, node *yaml.Node) (err error) {
	text := krm.Value(node)
	if e.hash != nil && (field == "token" || field == "tokenSHA256") {
		return errors.New("is a second token; list the caller once for each")
	}
	switch field {
	case "name":
		if e.Name = text; !callerName.MatchString(text) {
			return errors.New("has a wrong value; write up to 63 of a-z, A-Z, 0-9 and -_.@, beginning with a letter or a digit")
		}
	case "role":
		if e.Admin = text == RoleAdminister; !e.Admin && text != RoleCall {
			return errors.New("has a wrong value; write call or administer")
		}
	case "functions":
		// One with no value must not pass for absent, which allows all.
		if node.Kind != yaml.SequenceNode {
			return errors.New(`is not a list; write one such as [shout, "team-*"], or remove it to allow all`)
		}
		e.Functions = []string{}
		for _, item := range node.Content {
			if e.Functions = append(e.Functions, item.Value); !functionPattern.MatchString(krm.Value(item)) {
				return errors.New("has an item that can match nothing; write a function's name or an image in each, with * for any text")
			}
		}
	case "token":
		token, err := ParseToken([]byte(text))
		e.hash = hashOf(token)
		return err
	case "tokenSHA256":
		if e.hash, err = hex.DecodeString(strings.TrimSpace(text)); err != nil || len(e.hash) != sha256.Size {
			return errors.New("is not 64 hexadecimal digits; write what fnfleet token prints")
		}
	case "certificate":
		if e.certificate = strings.TrimSpace(text); !certificateName.MatchString(text) {
			return errors.New("has a wrong value; write CN=NAME, DNS:NAME or URI:NAME")
		}
	default:
		return errors.New("is an unknown field; the fields are name, role, functions, token, tokenSHA256 and certificate")
	}
	return nil
}

func hashOf(token string) []byte {
	hash := sha256.Sum256([]byte(token))
	return hash[:]
}

func faultf(node *yaml.Node, format string, args ...any) error {
	return fmt.Errorf("line %d: %w", node.Line, fmt.Errorf(format, args...))
}
