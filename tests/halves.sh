#!/bin/sh
# Runs a pytest command twice at once, each time on half of the tests. The second half has a folder
# of its own, because a test takes any new file in its folder for a leak.
folder=$(mktemp -d -p "${ATOMICS_DIR:-/dev/shm}") && chmod 1777 "$folder" && log=$(mktemp) || exit
trap 'rm -rf "$folder" "$log"' EXIT
ATOMICS_DIR=$folder "$@" --half 1 -p no:cacheprovider >"$log" 2>&1 &
"$@" --half 0
first=$?
wait $!
second=$?
cat "$log"
exit $((first | second))
