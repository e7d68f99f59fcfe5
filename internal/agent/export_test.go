package agent

// Ahead counts the processes that were started ahead of a call: those that wait, and those that have exited.
func (a *Agent) Ahead() (waiting, exited int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.starter.mu.Lock()
	defer a.starter.mu.Unlock()
	for _, p := range a.starter.waiting {
		if p.hasExited() {
			exited++
		} else {
			waiting++
		}
	}
	return waiting, exited
}

// Fill starts now whatever the agent would start ahead in a moment, so that a test can see that it is nothing.
func (a *Agent) Fill() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.starter.fill()
}
