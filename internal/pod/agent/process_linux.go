package agent

import "syscall"

// ownGroup also has the kernel kill the process if the agent is killed.
func ownGroup() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
