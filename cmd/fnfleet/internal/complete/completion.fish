function __fnfleet_complete
    set -l program (commandline -opc)[1]
    $program __complete (commandline -cp) 2>/dev/null | string match -r '.+'
    or __fish_complete_path (commandline -ct)
end
complete -c fnfleet -f -a '(__fnfleet_complete)'
