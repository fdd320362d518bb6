# A template's `setup`. Each entry comes in $_d2_lines.

# As under `set -e`, but not inside functions and sourced files: `module` and `conda` do not survive that.
_d2_setup() {
    [ -n "${BASH_VERSION-}" ] || _d2_fail 'setup needs bash, which the execution host lacks'
    trap '_d2_fail "setup left the shell: $_d2_lines"' EXIT
    eval '_d2_depth=${#BASH_SOURCE[@]}'
    trap '[ "${#BASH_SOURCE[@]}" != "$_d2_depth" ] || _d2_fail "setup failed at \`$BASH_COMMAND\`: $_d2_lines"' ERR
    eval "$_d2_lines"
    trap - ERR EXIT
}
