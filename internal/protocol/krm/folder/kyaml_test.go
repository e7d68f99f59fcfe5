package folder_test

import (
	"fmt"
	"math/rand/v2"
	"path"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/kustomize/kyaml/kio"
	"sigs.k8s.io/kustomize/kyaml/kio/kioutil"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

// kptPackage reads and writes dir with the settings of "kpt fn eval".
func kptPackage(dir string) *kio.LocalPackageReadWriter {
	return &kio.LocalPackageReadWriter{
		PackagePath: dir, PackageFileName: "Kptfile", IncludeSubpackages: true,
		MatchFilesGlob: append([]string{"Kptfile"}, kio.MatchAll...), PreserveSeqIndent: true, WrapBareSeqNode: true,
	}
}

// places returns the path, the index and the name of each resource, in order.
func places(items []*yaml.Node) (all []string) {
	for _, item := range items {
		if krm.IsResource(item) {
			all = append(all, krm.PathOf(item)+" "+krm.Annotation(item, kioutil.IndexAnnotation)+" "+krm.RefOf(item).Name)
		}
	}
	return all
}

func placesInKyaml(t *testing.T, dir string) []string {
	t.Helper()
	resources, err := kptPackage(dir).Read()
	check(t, err)
	var items []*yaml.Node
	for _, r := range resources {
		items = append(items, r.YNode())
	}
	return places(items)
}

func pick(r *rand.Rand, choices ...string) string { return choices[r.IntN(len(choices))] }

func TestReadAgreesWithKyaml(t *testing.T) {
	t.Parallel()
	for seed := range *seeds {
		r, content := rand.New(rand.NewPCG(seed, 2)), files{}
		for i := range 25 {
			var folder string
			for range r.IntN(3) {
				folder = path.Join(folder, pick(r, "a", "B", "sub.yaml.d", ".hidden", "with space"))
			}
			name := pick(r, "a.yaml", "a-b.yml", "Z.yaml", "10.yaml", "9.yaml", ".dot.yaml", "UP.YAML", "x.json", "notes.txt", "Kptfile", "Kptfile", ".krmignore", ".krmignore")
			text := configMap(fmt.Sprint("r", i))
			switch name {
			case ".krmignore":
				text = ""
				for range 1 + r.IntN(3) {
					text += pick(r, "a.yaml", "/a.yaml", "*.yml", "!a-b.yml", "a/", "B", "/B/*.yaml", "a/Z.yaml", "**/9.yaml", "# x.json", ".*", "Kptfile", "with space", "") + pick(r, "\n", "\r\n")
				}
			case "x.json":
				text = fmt.Sprintf(`{"apiVersion": "v1", "kind": "A", "metadata": {"name": "r%d"}}`, i)
			default:
				text = pick(r, "", "---\n", "# header\n---\n", "other: data\n---\n") + text + pick(r, "", "---\n", "--- # next\n"+configMap(fmt.Sprint("s", i)))
			}
			content[path.Join(folder, name)] = text
		}
		dir := create(t, content)
		_, text := read(t, dir)
		list, err := krm.ParseList([]byte(text))
		check(t, err)
		if diff := cmp.Diff(placesInKyaml(t, dir), places(list.Items)); diff != "" {
			t.Fatalf("seed %d: resources (-kyaml +got):\n%s\n%s", seed, diff, content)
		}
	}
}

func TestIgnorePatternsMeanWhatTheyDoInKpt(t *testing.T) {
	t.Parallel()
	for _, patterns := range []string{
		"a.yaml", "/a.yaml", "sub/", "*.yaml\n!a.yaml", "/sub/*.yaml",
		// Git reads each of these differently.
		"sub/a.yaml", "**/a.yaml", "sub/**", "!a.yaml\n*.yaml", " a.yaml",
	} {
		content := files{".krmignore": patterns + "\n"}
		for i, name := range []string{"a.yaml", "b.yaml", "sub/a.yaml", "sub/deep/a.yaml", "other/sub/a.yaml"} {
			content[name] = configMap(fmt.Sprint("r", i))
		}
		dir := create(t, content)
		_, text := read(t, dir)
		list, err := krm.ParseList([]byte(text))
		check(t, err)
		if diff := cmp.Diff(placesInKyaml(t, dir), places(list.Items)); diff != "" {
			t.Errorf("%q: resources (-kyaml +got):\n%s", patterns, diff)
		}
	}
}

func TestWriteAgreesWithKyaml(t *testing.T) {
	t.Parallel()
	content := files{
		"a.yaml":      configMap("a0") + "---\n" + configMap("a1") + "---\n" + configMap("a2"),
		"sub/b.yaml":  configMap("b0") + "---\n" + configMap("b1"),
		"sub/Kptfile": configMap("sub"),
	}
	for seed := range *seeds {
		// The function removes, moves, reorders and adds resources, and knows one spelling of the annotations.
		function := func(items []*yaml.RNode) (out []*yaml.RNode) {
			r := rand.New(rand.NewPCG(seed, 3))
			prefix := pick(r, "config.kubernetes.io/", "internal.config.kubernetes.io/")
			for _, item := range items {
				if r.IntN(3) == 0 {
					check(t, item.PipeE(yaml.SetAnnotation(prefix+"path", pick(r, "a.yaml", "sub/b.yaml", "new/c.yml"))))
				}
				if r.IntN(3) == 0 {
					check(t, item.PipeE(yaml.SetAnnotation(prefix+"index", pick(r, "0", "1", "2", "10"))))
				}
				if r.IntN(6) > 0 {
					out = slices.Insert(out, r.IntN(len(out)+1), item)
				}
			}
			return append(out, yaml.MustParse(configMap("New")+pick(r, "", "  namespace: prod\n")))
		}
		filter := kio.FilterFunc(func(items []*yaml.RNode) ([]*yaml.RNode, error) { return function(items), nil })

		theirs, ours := create(t, content), create(t, content)
		rw := kptPackage(theirs)
		check(t, kio.Pipeline{Inputs: []kio.Reader{rw}, Filters: []kio.Filter{filter}, Outputs: []kio.Writer{rw}}.Execute())

		pkg, list := read(t, ours)
		output := roundTrip(t, list, function)
		_, err := pkg.Write([]byte(output))
		check(t, err)

		if diff := cmp.Diff(filesIn(t, theirs), filesIn(t, ours)); diff != "" {
			t.Fatalf("seed %d: files (-kyaml +got):\n%s\n%s", seed, diff, output)
		}
	}
}
