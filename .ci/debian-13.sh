# For the scripts that unpack Debian 13's packages into the folder $1. Its programs need a newer C library than
# Debian 12 has, so they bring their own, and are not installed. The packages come from the machine's Debian mirror.
# shellcheck shell=bash
set -euo pipefail
umask 022

target=$1
command -v patchelf >/dev/null || { echo 'First: apt-get install patchelf' >&2 && exit 1; }
# shellcheck disable=SC2016  # apt expands it
mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' \
    "Release: $(. /etc/os-release && echo "$VERSION_CODENAME")" | sed -n 1p)
[[ $mirror ]] || { echo 'apt has no Debian mirror configured.' >&2 && exit 1; }

work=$(mktemp -d "$target.XXXXXX")
trap 'rm -rf "$work"' EXIT
chmod 755 "$work"
root=$work/root

# Unpacks the packages, and all that they need, into $root. Sets $libraries to where their libraries will be.
unpack() {
    mkdir -p "$work"/{lists/partial,cache/archives/partial,none}
    : >"$work/status"
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" >"$work/sources.list"
    local package apt=(
        apt-get -qq -o "Dir::Etc::SourceList=$work/sources.list" -o "Dir::Etc::SourceParts=$work/none"
        -o "Dir::State::Lists=$work/lists" -o "Dir::State::status=$work/status" -o "Dir::Cache=$work/cache"
    )
    "${apt[@]}" --error-on=any update
    "${apt[@]}" install --download-only --no-install-recommends "$@"
    for package in "$work"/cache/archives/*.deb; do dpkg-deb --extract "$package" "$root"; done
    loader=$(cd "$root" && echo usr/lib/*/ld-linux*.so.*)
    libraries=$target/$(dirname "$loader")
}

# Gives the program $1 the unpacked loader, the unpacked libraries and those in the folders $2. An RPATH, unlike a
# RUNPATH, also serves its plugins. Fails for a script or a static program.
use_unpacked_libraries() {
    patchelf --print-interpreter "$1" &>/dev/null || return 1
    patchelf --set-interpreter "$target/$loader" --force-rpath --set-rpath "$libraries:$2" "$1" || exit
}
