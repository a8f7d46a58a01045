#!/bin/sh
# Usage: OTHER_CC=COMPILER qemu.sh QEMU PYTHON [PYTEST ARGUMENT...], from the repository's root.
#
# Runs the tests on the other architecture. The emulator is registered in a private namespace, which
# takes Linux 6.7, so that children run under it too. It shows faults of logic, not of weak memory.
set -eu
if [ -z "${QEMU_LD_PREFIX:-}" ]; then
    export QEMU_LD_PREFIX=/usr/${OTHER_CC%-gcc}
    exec unshare --user --map-root-user --mount sh "$0" "$@"
fi
qemu=$1 python=$2
shift 2

case $OTHER_CC in
x86_64*) machine='\x3e' ;;
*) machine='\xb7' ;;
esac
mount -t binfmt_misc none /proc/sys/fs/binfmt_misc
# Bytes 16 to 19 of an ELF file hold its type, executable or shared, and its machine.
printf '%s' ":other:M:16:\\x02\\x00$machine\\x00:\\xfe\\xff\\xff\\xff:$qemu:F" \
    >/proc/sys/fs/binfmt_misc/register

venv=build/qemu
[ -d $venv/bin ] || "$python" -m venv $venv
$venv/bin/python -m pip install --quiet 'pip>=25.1'
CC=$OTHER_CC LDSHARED="$OTHER_CC -shared" $venv/bin/python -m pip install --quiet --group test .
cd $venv/suite
HOST_LACKS="seccomp users rlimit" HOST_SLOWDOWN=10 ../bin/python -m pytest -q --timeout 600 "$@"
