//go:build e2e

package e2e

import (
	"os"
	"os/exec"
	"strings"
	"testing"
)

// askShell has each shell load the script, and print what it would offer at the end of $LINE.
var askShell = map[string][]string{
	"bash": {"--norc", "-c", `eval "$(fnfleet completion bash)"
		COMP_LINE=$LINE COMP_POINT=${#LINE}; $(complete -p fnfleet | grep -o '_fnfleet') fnfleet "${LINE##*[ =]}"; printf '%s\n' "${COMPREPLY[@]}"`},
	// zsh completes only at a terminal, so this types the line into another zsh.
	"zsh": {"-f", "-c", `zmodload zsh/zpty; zpty z zsh -f -i
		zpty -w z 'autoload compinit; compinit -uD; eval "$(fnfleet completion zsh)"; unsetopt listambiguous; show() { print -r -- "$BUFFER" THE"END" }; zle -N show; bindkey ^T show; echo READ"Y"'
		zpty -r z out '*READY*'; zpty -wn z "$LINE"$'\t\C-t'; zpty -r z out '*THEEND*'; print -r -- "$out"; zpty -d z`},
	"fish": {"--no-config", "-c", `fnfleet completion fish | source; complete -C "$LINE"`},
}

func TestShellsComplete(t *testing.T) {
	c := newCluster(t).startSized(1, 0, 0)
	c.define("shout", "cat")
	id, server := c.submit("shout", ""), c.dispatchers[0].grpc
	for shell, args := range askShell {
		for line, want := range map[string]string{
			"fnfleet doc":                                        "doctor",
			"fnfleet jobs --wat":                                 "--watch",
			"fnfleet dev --backend=ku":                           "kubernetes",
			"fnfleet retry --reason Ti":                          "Timeout",
			"fnfleet completion z":                               "zsh",
			"fnfleet pause --server " + server + " sh":           "shout",
			"fnfleet jobs --server=" + server + " --function sh": "shout",
			"fnfleet logs --server " + server + " " + id[:3]:     id,
		} {
			cmd := exec.CommandContext(c.ctx, shell, args...)
			cmd.Dir, cmd.Env = c.dir, environment(c.dir, "PATH="+binDir+":"+os.Getenv("PATH"), "LINE="+line, "TERM=dumb", "FNFLEET_SERVER="+c.deadAddress())
			if out, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(out), want) {
				t.Errorf("%s completes %q with %q, %v; want %s", shell, line, out, err, want)
			}
		}
	}
	// Where a file may stand, the shell is left to offer those.
	for _, line := range []string{"fnfleet submit shout ", "fnfleet apply -f ", "fnfleet run shout -- "} {
		c.equal(line, c.succeeds("", "__complete", line), "")
	}
}
