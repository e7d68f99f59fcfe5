package store

import "context"

// Transfer moves a ready pod of a generic pool into the place of a reservation, which then has the pod's name. It
// gives [ErrNotFound] if there is no such pod.
//
// The two pools cannot change together, so the pod is reserved in one or both at every moment. If the caller dies
// between the steps, a reservation lapses and the pod is deleted.
func (s *Store) Transfer(ctx context.Context, genericID, poolID, reserved string) (Endpoint, error) {
	claimant, ttl := NewToken(), s.cfg.LeaseTTL.Microseconds()
	r, err := s.run(ctx, call{script: "claim", pool: genericID, args: []any{claimant, ttl}})
	if err != nil {
		return Endpoint{}, err
	}
	if !r.has("name") {
		return Endpoint{}, ErrNotFound
	}
	pod := Endpoint{Name: r["name"], Address: r["address"], Secret: r["secret"]}
	if err := lapsed(s.run(ctx, call{script: "rename", pool: poolID, args: []any{reserved, pod.Name, ttl}})); err != nil {
		return Endpoint{}, err
	}
	_, err = s.run(ctx, call{script: "yield", pool: genericID, args: []any{pod.Name, claimant}})
	return pod, err
}
