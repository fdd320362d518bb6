#!/bin/bash
# Usage, in a new mount namespace: own_disks.sh FOLDER SOFTWARE... -- COMMAND...
# Runs COMMAND as on another machine, whose home and temporary folders are its own, and empty.
# Only FOLDER stays as it is, and each folder of SOFTWARE stays to be read.
set -eu

kept=() descriptors=()
while [[ $1 != -- ]]; do
    exec {descriptor}<"$1"
    kept+=("$1") descriptors+=("$descriptor")
    shift
done
for folder in /home /tmp /var/tmp /dev/shm; do mount -t tmpfs -o mode=1777 tmpfs "$folder"; done
for n in "${!kept[@]}"; do
    descriptor=${descriptors[n]}
    mkdir -p "${kept[n]}"
    mount --no-canonicalize --bind "/proc/self/fd/$descriptor" "${kept[n]}"
    ((n == 0)) || mount -o remount,bind,ro "${kept[n]}"
    exec {descriptor}<&-
done
exec setpriv --ambient-caps=-all --inh-caps=-all "$@"
