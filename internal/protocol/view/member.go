package view

import (
	"time"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
)

// Member is [fnfleetv1.Member].
type Member struct {
	Name      string    `json:"name"`
	Roles     []string  `json:"roles"`
	Version   string    `json:"version"`
	Backend   string    `json:"backend"`
	StartedAt time.Time `json:"startedAt"`
	SeenAt    time.Time `json:"seenAt"`
	Draining  bool      `json:"draining,omitempty"`
	Running   int64     `json:"running"`
	Done      int64     `json:"done"`
}

// MemberOf converts a member.
func MemberOf(m *fnfleetv1.Member) Member {
	return Member{
		Name: m.GetName(), Roles: m.GetRoles(), Version: m.GetVersion(), Backend: m.GetBackend(), StartedAt: timeOf(m.GetStartedAt()),
		SeenAt: timeOf(m.GetSeenAt()), Draining: m.GetDraining(), Running: m.GetRunning(), Done: m.GetDone(),
	}
}

// Members is a list of members.
type Members struct {
	Members []Member `json:"members"`
}

// MembersOf converts a listing.
func MembersOf(r *fnfleetv1.ListMembersResponse) Members {
	return Members{Members: All(r.GetMembers(), MemberOf)}
}

// Server is [fnfleetv1.GetServerResponse].
type Server struct {
	Version       string `json:"version"`
	Fleet         string `json:"fleet"`
	Caller        string `json:"caller,omitempty"`
	Administrator bool   `json:"administrator"`
}

// ServerOf converts what a dispatcher says of itself.
func ServerOf(r *fnfleetv1.GetServerResponse) Server {
	return Server{Version: r.GetVersion(), Fleet: r.GetFleet(), Caller: r.GetCaller(), Administrator: r.GetAdministrator()}
}
