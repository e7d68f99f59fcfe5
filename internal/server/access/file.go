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

	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

// The roles of callers.
const (
	RoleRead       = "read"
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

// item is an element of an access file's list, or a chunk of the file that does not parse.
type item struct {
	// node is nil for a chunk that does not parse, which has text instead.
	node  *yaml.Node
	text  string
	entry entry
	fault error
}

func (it item) has(field string) bool {
	return krm.Get(it.node, field) != nil || strings.Contains(it.text, field+":")
}

// parse reads an access file. It returns the valid entries, and a fault for each of the others. An invalid entry does not
// affect the rest, so that no typo can keep a removed caller in force, or shut the others out. No fault quotes a token,
// even one that is in the wrong field.
func parse(file []byte) (entries []entry, faults []error) {
	// A file with only comments is not empty: it admits nobody on purpose.
	if len(file) == 0 {
		return nil, []error{errors.New("it is empty; add the lines that fnfleet token prints, or write [] to admit nobody")}
	}
	items, err := parseItems(file)
	if err != nil {
		items = parseEachItem(file)
	}
	refuseSplitEntries(items)
	for _, it := range items {
		if i := slices.IndexFunc(entries, it.entry.conflictsWith); it.fault == nil && i >= 0 {
			it.fault = faultf(it.node, "%s has the token or the certificate of %s; give each its own", it.entry.Name, entries[i].Name)
		}
		if it.fault == nil {
			entries = append(entries, it.entry)
		} else {
			faults = append(faults, errors.New(Redact(it.fault.Error())))
		}
	}
	return entries, faults
}

// parseItems fails for a text that is no YAML list.
func parseItems(text []byte) (items []item, err error) {
	docs, err := krm.Parse(text)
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
			e, fault := parseEntry(node)
			items = append(items, item{node: node, entry: e, fault: fault})
		}
	}
	return items, nil
}

var (
	// itemStart matches a line that begins an element of a list with a field, as no element of "functions" does.
	itemStart = regexp.MustCompile(`^[ \t]*-[ \t]+(\{|["']?[\w-]+["']?:(\s|$))|^-\s*$`)
	strayLine = regexp.MustCompile(`(?m)^(\S|[ \t]+name:)`)
	// otherCaller matches lines that have a name on the first, and a role of their own.
	otherCaller = regexp.MustCompile(`^.*name\b(?s:.*)\n[ \t]+role:`)
	// nameField finds the caller of a chunk that does not parse.
	nameField = regexp.MustCompile(`\bname: +["']?([\w.@-]+)`)
)

// parseEachItem is for a file that does not parse as a whole. It cuts the file where callers begin, and parses each
// chunk with all else blanked out, so that lines keep their numbers. Valid chunks with an anchor stay, for later aliases.
func parseEachItem(file []byte) (items []item) {
	text, _ := krm.Text(file) // what does not decode is left out, and admits nobody
	var chunks []string
	for line := range strings.Lines(string(text)) {
		if len(chunks) == 0 || itemStart.MatchString(line) {
			chunks = append(chunks, "")
		}
		chunks[len(chunks)-1] += line
	}
	var (
		before   string
		anchored int // the items in before
	)
	for _, chunk := range chunks {
		parsed, end, err := parseChunk(before, chunk)
		chunk, strays := chunk[:end], chunk[end:]
		if err != nil {
			if syntax, ok := errors.AsType[*krm.SyntaxError](err); ok && syntax.IsDuplicateKey {
				syntax.Fix = `remove one, or begin the next caller with "- "`
			}
			if name := nameField.FindStringSubmatch(chunk); name != nil {
				err = fmt.Errorf("caller %s, %w", name[1], err)
			}
			items = append(items, item{text: chunk, fault: err})
		} else {
			items = append(items, parsed[min(anchored, len(parsed)):]...)
		}
		if err == nil && strings.Contains(chunk, "&") {
			before, anchored = before+chunk, len(parsed)
		} else {
			before += blankLines(chunk)
		}
		if strays != "" {
			fault := fmt.Errorf(`line %d: this is part of no caller; begin the next caller with "- name:", `+
				"or remove or comment out all its lines", strings.Count(before, "\n")+1)
			items = append(items, item{fault: fault})
			before += blankLines(strays)
		}
	}
	return items
}

func blankLines(text string) string { return strings.Repeat("\n", strings.Count(text, "\n")) }

// parseChunk parses a chunk behind the text before it. If only its last lines are wrong, and they are no part of its
// caller, it leaves them out. end is where they begin, or else the chunk's length.
func parseChunk(before, chunk string) (items []item, end int, err error) {
	if items, err = parseItems([]byte(before + chunk)); err == nil {
		return items, len(chunk), nil
	}
	for end = nextStrayLine(chunk, 0); end >= 0; end = nextStrayLine(chunk, end) {
		if head, fault := parseItems([]byte(before + chunk[:end])); fault == nil {
			return head, end, nil
		}
	}
	return nil, len(chunk), err
}

// nextStrayLine returns the offset of the next line after from that may be no part of the chunk's caller, or -1.
// Such a line is not indented, or has a name. What follows it must be a caller whose first line is broken, or hold
// no field at all: anything else may be a limit that was meant for the caller above.
func nextStrayLine(chunk string, from int) int {
	for _, line := range strayLine.FindAllStringIndex(chunk, -1) {
		rest := chunk[line[0]:]
		if line[0] > from && (otherCaller.MatchString(rest) || !strings.ContainsAny(rest, ":[")) {
			return line[0]
		}
	}
	return -1
}

// refuseSplitEntries keeps a stray "-" from widening a caller's rights. An item with neither a name nor a role is likely
// the rest of its neighbour, who would be admitted without the functions or the certificate that it holds.
func refuseSplitEntries(items []item) {
	for i, rest := range items {
		if rest.has("name") || rest.has("role") {
			continue
		}
		for _, n := range []int{i - 1, i + 1} {
			if n < 0 || n == len(items) || items[n].fault != nil {
				continue
			}
			lost := func(field string) bool { return rest.has(field) && !items[n].has(field) }
			if slices.ContainsFunc([]string{"functions", "certificate", "token", "tokenSHA256"}, lost) {
				items[n].fault = faultf(items[n].node,
					`%s may be cut in two by a stray "-"; remove that, or make the entry beside it a whole caller`, items[n].entry.Name)
			}
		}
	}
}

// conflictsWith reports whether the same request would find both entries.
func (e entry) conflictsWith(other entry) bool {
	return bytes.Equal(e.hash, other.hash) && (e.hash != nil || e.certificate == other.certificate)
}

func parseEntry(node *yaml.Node) (e entry, err error) {
	if !krm.IsMapping(node) {
		return e, faultf(node, `this is not a caller; write its fields as "name: value"`)
	}
	for pair := range slices.Chunk(node.Content, 2) {
		if err := e.set(pair[0].Value, pair[1]); err != nil {
			fault := faultf(pair[0], "%q %v", pair[0].Value, err)
			if name := krm.Value(krm.Get(node, "name")); callerName.MatchString(name) {
				fault = fmt.Errorf("caller %s, %w", name, fault)
			}
			return e, fault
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
		if e.Admin, e.ReadOnly = text == RoleAdminister, text == RoleRead; e.Role() != text {
			return errors.New("has a wrong value; write read, call or administer")
		}
	case "functions":
		// "functions:" with no value must not count as absent, which would allow all functions.
		if node.Kind != yaml.SequenceNode {
			return errors.New(`is not a list; write one such as [shout, "team-*"], or remove it to allow all`)
		}
		e.Functions = []string{}
		for _, item := range node.Content {
			e.Functions = append(e.Functions, item.Value)
			if !functionPattern.MatchString(krm.Value(item)) {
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
