package folder_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/kustomize/kyaml/kio/kioutil"
	"sigs.k8s.io/kustomize/kyaml/yaml"
	k8syaml "sigs.k8s.io/yaml"

	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

var seeds = flag.Uint64("seeds", 50, "how many packages each property test generates")

// No comment goes unless the function removed it or what it is attached to. None is doubled or put on another
// entry, and what the function did to comments is written. That holds for any way of writing the package, and for
// functions that go through JSON, that edit kyaml's nodes, and that edit the text.
func TestNoCommentIsLost(t *testing.T) {
	t.Parallel()
	for name, function := range map[string]func(*scenario, string) string{
		"JSON": (*scenario).throughJSON, "kyaml": (*scenario).throughKyaml, "text": (*scenario).throughText,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for seed := range *seeds {
				s := &scenario{t: t, Rand: rand.New(rand.NewPCG(seed, 1)), comments: map[string]*remark{}, gone: map[string]bool{}}
				before := s.writePackage()
				dir := create(t, before)
				pkg, input := read(t, dir)
				if changes, err := pkg.Write([]byte(roundTrip(t, input, nil))); err != nil || len(changes) > 0 {
					t.Errorf("a function that changes nothing gave %v, %v", changes, err)
				}
				output := function(s, input)
				if _, err := pkg.Write([]byte(output)); err != nil {
					t.Fatalf("seed %d: %v\n=== before\n%s=== input\n%s=== output\n%s", seed, err, before, input, output)
				}
				after := filesIn(t, dir)
				s.checkComments(after)
				_, reread := read(t, dir)
				if diff := cmp.Diff(dataOf(t, output), dataOf(t, reread)); diff != "" {
					t.Errorf("data (-returned +written):\n%s", diff)
				}
				if t.Failed() {
					t.Fatalf("seed %d\n=== before\n%s=== output\n%s=== after\n%s", seed, before, output, after)
				}
			}
		})
	}
}

// A scenario is a random package and what a function does to it. Each resource, key, element, value and comment has
// a word of its own, such as "k12_", by which the test finds it with no help from the code under test.
type scenario struct {
	*rand.Rand

	t        *testing.T
	count    int
	comments map[string]*remark
	gone     map[string]bool // the resources, entries and comments that the function removed
}

// A remark is what must hold for one comment.
type remark struct {
	owners        []string // it may go if one of these does
	beside, above string   // the entry on whose line it is, or on whose next line of code
}

func (s *scenario) word(kind string) string {
	s.count++
	return fmt.Sprintf("%s%d_", kind, s.count)
}

func (s *scenario) oneIn(n int) bool { return s.IntN(n) == 0 }

func (s *scenario) comment(r remark) string {
	word := s.word("c")
	s.comments[word] = &r
	return []string{"# ", "#", "## it's ", `# - "a: `}[s.IntN(4)] + word
}

// sometimes returns before, a new comment and after, or more often nothing.
func (s *scenario) sometimes(before string, r remark, after string) string {
	if !s.oneIn(3) {
		return ""
	}
	return before + s.comment(r) + after
}

func (s *scenario) writePackage() files {
	content := files{}
	for _, name := range []string{"a.yaml", "b.yaml"} {
		text := s.sometimes("", remark{}, "\n---\n")
		for i := range 1 + s.IntN(3) {
			id := []string{s.word("r")}
			if i > 0 {
				text += s.sometimes("---\n", remark{}, "\n") + s.sometimes("... ", remark{}, "\n") + "---" + s.sometimes(" ", remark{}, "") + "\n"
			}
			text += s.sometimes("", remark{}, "\n\n")
			if s.oneIn(4) {
				text += s.comment(remark{}) + " Copyright the authors\n"
			}
			text += s.sometimes("", remark{owners: id}, "\n") + "apiVersion: v1\nkind: Thing\n"
			metadata := "metadata:" + s.sometimes(" ", remark{owners: id}, "") + "\n  name: " + id[0] + s.sometimes(" ", remark{owners: id, beside: id[0]}, "") + "\n"
			if s.oneIn(3) {
				metadata += "  annotations: {}" + s.sometimes(" ", remark{owners: id}, "") + "\n"
			}
			if spec := "spec:\n" + s.mapping("  ", id); s.oneIn(3) {
				text += spec + metadata
			} else {
				text += metadata + spec
			}
			text += s.sometimes("", remark{}, "\n") + s.sometimes("\n", remark{}, "\n")
		}
		if text += s.sometimes("---\n", remark{}, "\n"); s.oneIn(5) {
			text = strings.ReplaceAll(text, "\n", "\r\n")
		}
		content[name] = text
	}
	return content
}

// head returns the lines before an entry: a comment that stands apart, and some that are attached.
func (s *scenario) head(indent string, owners []string, id string) string {
	attached := remark{owners: append(slices.Clip(owners), id), above: id}
	return s.sometimes("\n"+indent, remark{owners: owners}, "\n\n") + s.sometimes(indent, attached, "\n") + s.sometimes(indent, attached, "\n")
}

func (s *scenario) mapping(indent string, owners []string) (text string) {
	for range 1 + s.IntN(3) {
		id := s.word("k")
		text += s.head(indent, owners, id) + indent + id + ":" + s.value(indent, append(slices.Clip(owners), id))
	}
	return text
}

// value returns what follows the colon of the last of owners.
func (s *scenario) value(indent string, owners []string) string {
	id := owners[len(owners)-1]
	beside := func() string {
		return s.sometimes(strings.Repeat(" ", 1+s.IntN(3)), remark{owners: owners, beside: id}, "") + "\n"
	}
	deeper := indent + strings.Repeat(" ", 2+2*s.IntN(2))
	choice := s.IntN(14)
	if len(owners) > 3 {
		choice = s.IntN(9)
	}
	switch v := s.word("v"); choice {
	case 0:
		return ` "é # \" ` + v + `"` + beside()
	case 1:
		return " 'it''s\n" + deeper + "# " + v + "'" + s.sometimes(" ", remark{owners: owners}, "") + "\n"
	case 2:
		return []string{" |", " >-", " |+"}[s.IntN(3)] + beside() + deeper + "# " + v + "\n" + deeper + "it's # text\n"
	case 3:
		return []string{"", " []", " {}", " [" + s.word("e") + ", " + s.word("e") + "]"}[s.IntN(4)] + beside()
	case 4:
		element := func() string {
			e := s.word("e")
			inner := append(slices.Clip(owners), e)
			return s.sometimes(deeper, remark{owners: inner, above: e}, "\n") + deeper + e + "," + s.sometimes(" ", remark{owners: inner, beside: e}, "") + "\n"
		}
		return " [" + beside() + element() + element() + deeper + "]\n"
	case 5:
		anchor, alias := s.word("a"), s.word("k")
		aliasOwners := append(slices.Clip(owners[:len(owners)-1]), alias)
		return " &" + anchor + " " + v + beside() + indent + alias + ": *" + anchor + s.sometimes(" ", remark{owners: aliasOwners, beside: alias}, "") + "\n"
	case 9, 10:
		return beside() + s.mapping(deeper, owners) + s.sometimes(deeper, remark{owners: owners}, "\n")
	case 11, 12, 13:
		return beside() + s.list([]string{indent, deeper}[s.IntN(2)], owners)
	default:
		return " a#" + v + beside()
	}
}

func (s *scenario) list(indent string, owners []string) (text string) {
	for range 1 + s.IntN(3) {
		id := s.word("e")
		inner := append(slices.Clip(owners), id)
		text += s.head(indent, owners, id) + indent + "-"
		if s.oneIn(2) {
			text += " " + id + "=" + s.word("v") + s.sometimes(" ", remark{owners: inner, beside: id}, "") + "\n"
			continue
		}
		text += s.sometimes(" ", remark{owners: inner}, "\n"+indent+" ") + []string{" name: ", " path: "}[s.IntN(2)] + id
		text += s.sometimes(" ", remark{owners: inner, beside: id}, "") + "\n" + s.mapping(indent+"  ", inner)
	}
	return text
}

var (
	entryWord   = regexp.MustCompile(`[ke]\d+_`)
	valueWord   = regexp.MustCompile(`v\d+_`)
	commentWord = regexp.MustCompile(`c\d+_`)
)

// editResources removes, moves, reorders, renames and changes resources.
func (s *scenario) editResources(items []*yaml.RNode) (kept []*yaml.RNode) {
	for _, item := range items {
		if s.oneIn(6) {
			s.gone[item.GetName()] = true
			continue
		}
		if s.oneIn(3) {
			check(s.t, item.PipeE(yaml.SetAnnotation(kioutil.PathAnnotation, []string{"a.yaml", "b.yaml", "new/c.yaml"}[s.IntN(3)])))
		}
		if s.oneIn(3) {
			check(s.t, item.PipeE(yaml.SetAnnotation(kioutil.IndexAnnotation, fmt.Sprint(s.IntN(3)))))
		}
		if s.oneIn(4) {
			krm.Set(krm.Get(item.YNode(), "metadata"), "name", krm.String(item.GetName()+"renamed"))
		}
		if !s.oneIn(4) {
			s.editData(krm.Get(item.YNode(), "spec"))
		}
		kept = append(kept, item)
	}
	return kept
}

// editData makes at most one change to the entries of each collection, so that no new one passes for a removed one.
func (s *scenario) editData(n *yaml.Node) {
	step := map[bool]int{true: 2, false: 1}[n.Kind == yaml.MappingNode]
	for i := step - 1; i < len(n.Content); i += step {
		if child := n.Content[i]; child.Kind != yaml.ScalarNode {
			if s.editData(child); len(child.Content) == 0 && step == 2 {
				n.Content[i-1].LineComment = "" // or the encoder writes invalid YAML
			}
		} else if valueWord.MatchString(child.Value) && s.oneIn(4) {
			// This loses the node's comments, as kyaml's setters do.
			n.Content[i] = krm.String(valueWord.ReplaceAllString(child.Value, s.word("v")))
		}
	}
	if len(n.Content) == 0 {
		return
	}
	switch i := step * s.IntN(len(n.Content)/step); s.IntN(6) {
	case 0:
		if id := entryWord.FindString(n.Content[i].Value + krm.Value(n.Content[i], "name") + krm.Value(n.Content[i], "path")); id != "" {
			s.gone[id], n.Content = true, slices.Delete(n.Content, i, i+step)
		}
	case 1:
		n.Content = slices.Insert(n.Content, i, []*yaml.Node{krm.String(s.word("k")), krm.String("two\nlines\n")}[:step]...)
	case 2:
		if step == 1 {
			slices.Reverse(n.Content)
		}
	}
}

func (s *scenario) throughJSON(list string) string {
	data, err := k8syaml.YAMLToJSON([]byte(list))
	check(s.t, err)
	plain, err := k8syaml.JSONToYAML(data)
	check(s.t, err)
	data, err = k8syaml.YAMLToJSON([]byte(roundTrip(s.t, string(plain), s.editResources)))
	check(s.t, err)
	return string(data)
}

// throughKyaml edits either the data, or the comments on its nodes.
func (s *scenario) throughKyaml(list string) string {
	if !s.oneIn(3) {
		return roundTrip(s.t, list, s.editResources)
	}
	return roundTrip(s.t, s.editComments(list), nil)
}

func (s *scenario) throughText(list string) string {
	return valueWord.ReplaceAllStringFunc(s.editComments(list), func(word string) string {
		if s.oneIn(4) {
			return s.word("v")
		}
		return word
	})
}

var plainField = regexp.MustCompile(`^( +)(k\d+_): a#v\d+_$`)

// editComments removes, rewrites and adds comments line by line.
func (s *scenario) editComments(list string) string {
	var out []string
	for line := range strings.SplitSeq(list, "\n") {
		word := commentWord.FindString(line)
		field := plainField.FindStringSubmatch(line)
		switch roll := s.IntN(6); {
		case word != "" && roll == 0:
			s.gone[word] = true
			before, _, _ := strings.Cut(line, word)
			start := strings.LastIndex(before, " #")
			if line = line[:start]; strings.TrimSpace(line) == "" {
				continue
			}
		case word != "" && roll == 1:
			next := s.word("c")
			s.gone[word], s.comments[next] = true, s.comments[word]
			line = strings.Replace(line, word, next, 1)
		case field != nil && s.oneIn(2):
			line += " " + s.comment(remark{beside: field[2]})
		case field != nil:
			out = append(out, field[1]+s.comment(remark{above: field[2]}))
		}
		out = append(out, line)
	}
	return strings.Join(out, "\n")
}

func (s *scenario) checkComments(after files) {
	lines := strings.Split(after.String(), "\n")
	found := map[string][]int{}
	for i, line := range lines {
		for _, word := range commentWord.FindAllString(line, -1) {
			found[word] = append(found[word], i)
		}
	}
	for _, word := range slices.Sorted(maps.Keys(s.comments)) {
		r, at := s.comments[word], found[word]
		orphan := slices.ContainsFunc(r.owners, func(owner string) bool { return s.gone[owner] })
		switch {
		case s.gone[word] || orphan && r.beside != "":
			if len(at) > 0 {
				s.t.Errorf("%s was removed, but is still there", word)
			}
		case orphan && len(at) <= 1:
		case len(at) != 1:
			s.t.Errorf("%s is there %d times", word, len(at))
		case !strings.Contains(lines[at[0]], r.beside):
			s.t.Errorf("%s is no longer beside %s", word, r.beside)
		case r.above != "":
			rest := lines[at[0]:]
			if code := slices.IndexFunc(rest, func(line string) bool { return !strings.HasPrefix(strings.Trim(line, " -"), "#") }); !strings.Contains(rest[code], r.above) {
				s.t.Errorf("%s is no longer above %s", word, r.above)
			}
		}
	}
}

// dataOf returns the file and the spec of each resource in a list, by name.
func dataOf(t *testing.T, text string) map[string]string {
	t.Helper()
	var list struct {
		Items []struct {
			Metadata struct {
				Name        string
				Annotations map[string]string
			}
			Spec json.RawMessage
		}
	}
	check(t, k8syaml.Unmarshal([]byte(text), &list))
	data := map[string]string{}
	for _, item := range list.Items {
		data[item.Metadata.Name] = item.Metadata.Annotations[kioutil.PathAnnotation] + " " + string(item.Spec)
	}
	return data
}
