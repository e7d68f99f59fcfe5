# shellcheck shell=bash
_fnfleet() {
  local word
  COMPREPLY=()
  while read -r word; do COMPREPLY+=("$word"); done <<<"$("${1/#\~/$HOME}" __complete "${COMP_LINE:0:COMP_POINT}" "$2" 2>/dev/null)"
  [ -n "${COMPREPLY[0]}" ] || COMPREPLY=()
}
complete -o default -F _fnfleet fnfleet
