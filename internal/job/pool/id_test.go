package pool

import (
	"strconv"
	"testing"
)

func TestAFunctionsPoolsShareAClusterSlot(t *testing.T) {
	// The Cluster specification gives 0x31C3 for this text.
	if got := slotOf("123456789"); got != 0x31C3 {
		t.Fatalf("the slot is %#x", got)
	}
	ids := map[string]bool{}
	for n := range 2000 {
		p := New(Spec{Function: "f" + strconv.Itoa(n%50), Env: []string{strconv.Itoa(n)}}, Limits{}, 1)
		if ids[p.ID] || len(p.ID) != IDLength || p.CommonID() == p.ID || slotOf("fleet."+p.ID) != slotOf("fleet."+p.CommonID()) {
			t.Fatalf("pool %s has the common id %s", p.ID, p.CommonID())
		}
		ids[p.ID] = true
	}
	if old := (&Pool{ID: "0123456789abcdef", Spec: Spec{Function: "f"}}); old.CommonID() != old.ID {
		t.Errorf("a pool in another slot shares the keys of %s", old.CommonID())
	}
}
