package definition

import (
	"path"
	"strings"

	"github.com/xrash/smetrics"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

// isAnotherTools reports whether a document is plainly not meant for the fleet, so that a folder of definitions may
// hold it. Anything that could be a mistyped definition is not: skipping that would silently remove a function.
func (formats Formats) isAnotherTools(root *yaml.Node) bool {
	meta := metav1.TypeMeta{APIVersion: krm.Value(root, "apiVersion"), Kind: krm.Value(root, "kind")}
	if meta.APIVersion == "" && meta.Kind == "" {
		return krm.Get(root, "metadata") == nil && krm.Get(root, "spec") == nil
	}
	own := metav1.TypeMeta{APIVersion: v1alpha1.APIVersion, Kind: v1alpha1.FunctionKind}
	if strings.Contains(strings.ToLower(meta.APIVersion), "fnfleet") || isNear(groupOf(meta), groupOf(own)) || resembles(meta, own) {
		return false
	}
	if meta.Kind == own.Kind && path.Base(meta.APIVersion) == path.Base(own.APIVersion) {
		return false
	}
	for known := range formats {
		if resembles(meta, known) {
			return false
		}
	}
	return true
}

// resembles reports whether meta is known, or could be a typo of it. A real group other than the known one, such
// as that of Crossplane's Function, marks another kind of the same name.
func resembles(meta, known metav1.TypeMeta) bool {
	sameGroup := known.APIVersion != "" && isNear(groupOf(meta), groupOf(known))
	if meta.Kind == "" {
		return sameGroup
	}
	return isNear(meta.Kind, known.Kind) && (sameGroup || !strings.Contains(groupOf(meta), "."))
}

func groupOf(meta metav1.TypeMeta) string {
	group, _, _ := strings.Cut(meta.APIVersion, "/")
	return group
}

// isNear reports whether two words differ by at most two letters, in any case.
func isNear(a, b string) bool {
	return smetrics.WagnerFischer(strings.ToLower(a), strings.ToLower(b), 1, 1, 1) <= 2
}

// skipNote tells the user that another tool's resource was not applied. It returns "" for a document that no
// tool would apply: a kustomization, a Kptfile, or settings with no kind.
func skipNote(file string, root *yaml.Node) string {
	ref := krm.RefOf(root)
	if ref.Name == "" || ref.Kind == "" || ref.Kind == "Kptfile" || ref.Group() == "kustomize.config.k8s.io" {
		return ""
	}
	subject := strings.Join(strings.Fields(ref.String()), " ")
	return inFile(file, atLine(root.Line, Faultf(subject, "is skipped, as it defines no function; apply it with kubectl if the functions need it"))).Error()
}
