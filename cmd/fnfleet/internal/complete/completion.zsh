_fnfleet() {
  local -a found
  found=(${(f)"$(${~words[1]} __complete "${words[1,CURRENT-1]} $PREFIX" 2>/dev/null)"})
  found=(${${${found//:/\\:}/$'\t'/:}%:})
  _describe fnfleet found || _files
}
compdef _fnfleet fnfleet
