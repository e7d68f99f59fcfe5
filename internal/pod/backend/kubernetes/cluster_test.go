package kubernetes

import (
	"os"
	"slices"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/yaml"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

func TestTheManifestsGrantWhatTheDoctorAsksFor(t *testing.T) {
	rules := map[string][]rbacv1.PolicyRule{}
	for document := range strings.SplitSeq(string(testkit.Must(os.ReadFile("../../../../manifests/fleet/rbac.yaml"))), "\n---\n") {
		var role rbacv1.Role
		testkit.Check(t, yaml.Unmarshal([]byte(document), &role))
		rules[role.Name] = append(rules[role.Name], role.Rules...)
	}
	for role, asked := range rights {
		for _, right := range asked {
			a := attributesOf(right)
			if !slices.ContainsFunc(rules[role], func(r rbacv1.PolicyRule) bool {
				return slices.Contains(r.Verbs, a.Verb) && slices.Contains(r.APIGroups, a.Group) && r.ResourceNames == nil &&
					slices.Contains(r.Resources, strings.TrimSuffix(a.Resource+"/"+a.Subresource, "/"))
			}) {
				t.Errorf("the Role %s does not grant %s", role, right)
			}
		}
	}
}
