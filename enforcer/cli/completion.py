"""``enforcer completion``. The scripts know no option: at each Tab they ask, and the real parsers answer."""

from enforcer.console.parser import Parser

# The answer's first line says what else to offer: files, directories, commands or nothing. Each other is a word.
_SCRIPTS = {
    "bash": r"""_enforcer() {
    local line=${COMP_LINE:0:COMP_POINT} words answer
    read -ra words <<< "$line"
    [[ $line == *[[:space:]] ]] && words+=("")
    mapfile -t answer < <("${words[0]/#\~/$HOME}" completion bash --words "${words[@]:1}" 2>/dev/null)
    COMPREPLY=("${answer[@]:1}")
    case ${answer[0]} in
        files) compopt -o filenames; mapfile -t -O "${#COMPREPLY[@]}" COMPREPLY < <(compgen -f -- "$2") ;;
        folders) compopt -o dirnames ;;
        commands) mapfile -t COMPREPLY < <(compgen -c -- "$2"); compopt -o default ;;
    esac
}
complete -F _enforcer enforcer""",
    "zsh": r"""#compdef enforcer
_enforcer() {
    local -a answer
    answer=("${(@f)$(${(Q)words[1]/#\~/$HOME} completion zsh --words "${(@Q)words[2,CURRENT]}" 2>/dev/null)}")
    compset -P 1 '--*='
    compadd -- "${(@)answer[2,-1]}"
    case $answer[1] in
        files) _files ;;
        folders) _files -/ ;;
        commands) _command_names -e ;;
    esac
}
if [[ $funcstack[1] == _enforcer ]]; then _enforcer "$@"; else compdef _enforcer enforcer; fi""",
    "fish": r"""function __enforcer_complete
    set -l words (commandline -opc)
    set -l current (commandline -ct)
    set -l answer ($words[1] completion fish --words $words[2..] "$current" 2>/dev/null)
    set -l flag (string match -r -- '^--[^=]*=' "$current")
    set -l value (string replace -r -- '^--[^=]*=' '' "$current")
    set -l found $answer[2..]
    switch "$answer[1]"
        case files
            set -a found (__fish_complete_path "$value")
        case folders
            set -a found (__fish_complete_directories "$value")
        case commands
            set -a found (__fish_complete_command)
    end
    printf '%s\n' "$flag"$found
end
complete -c enforcer -f -a '(__enforcer_complete)'""",
}
_EXAMPLES = """\
  source <(enforcer completion bash)    # in ~/.bashrc
  source <(enforcer completion zsh)     # in ~/.zshrc, after compinit
  enforcer completion fish > ~/.config/fish/completions/enforcer.fish"""


def main(arguments: list[str]) -> int:
    if arguments[1:2] == ["--words"]:
        from enforcer.cli.completion_words import complete

        also, words = complete(arguments[2:] or [""])
        print(also, *words, sep="\n")
        return 0
    parser = Parser("completion", "bash|zsh|fish", "Print the script that completes commands in a shell.", _EXAMPLES)
    parser.add_argument("shell", choices=_SCRIPTS, help="the shell")
    print(_SCRIPTS[parser.parse_args(arguments).shell])
    return 0
