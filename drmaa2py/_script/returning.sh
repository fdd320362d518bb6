# The files of a copy of the job folder, the current directory, that go back. The arguments are further ones of find.
_d2_find_returning() {
    find . \( -name __pycache__ -o ! -path './files/*' -type d \( -name '*.back' -o -name '*.ranks' \) \) -prune -o \
        -type f \( -path './files/*' ! -name '*.part' -o -name '*.rec' -o -name '*.pack' -o -name '*.out' \
        -o -name '*.err' -o -name '*.attempt[1-9]*' -o -name '*.work.tar' -o -name '*.back.tar' \) "$@"
}
