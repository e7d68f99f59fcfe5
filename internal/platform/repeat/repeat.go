// Package repeat keeps a loop from logging the same failure in every round. It compares messages only to notice that they
// have changed, and never to find out what an error means.
package repeat

// Filter remembers the last outcome of a loop. Its zero value is ready to use.
type Filter struct{ last string }

// IsNew reports whether err is a failure that the previous call did not see. A nil err resets the filter.
func (f *Filter) IsNew(err error) bool {
	previous := f.last
	f.last = ""
	if err != nil {
		f.last = err.Error()
	}
	return err != nil && f.last != previous
}
