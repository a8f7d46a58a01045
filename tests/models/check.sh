#!/bin/sh
# Usage: check.sh holds|fails MODEL [MACRO[=VALUE]...], from the repository's root.
#
# Searches every state of a model. Spin's verifier exits with 0 whatever it finds, and also when it
# runs out of depth or memory, so the verdict is read from its report. A counterexample stays in the
# model's directory under build/models.
set -eu
expected=$1 model=$2
shift 2
label=$model${1:+ $*}
definitions=
for macro; do definitions="$definitions -D$macro"; done
source=$PWD/tests/models/$model.pml
directory=build/models/$(echo "$label" | tr ' ' -)
mkdir -p "$directory"
cd "$directory"

# A counterexample is found in less time than optimising takes.
if [ "$expected" = holds ]; then optimise=-O1; else optimise=-O0; fi
spin $definitions -a "$source"
# Partial order reduction is not sound with a rendezvous in an escape, which is how deaths come.
cc $optimise -w -DNOREDUCE -DSAFETY -DCOLLAPSE -DMEMLIM=4000 -o pan pan.c
./pan -n -m1000000 -w22 >report

if grep -q 'assertion violated' report; then
    verdict=fails
elif grep -q 'errors: 0$' report && ! grep -Eq 'not completed|too small|MEMLIM' report; then
    verdict=holds
else
    verdict='is not shown to hold'
fi
echo "$label $verdict ($(awk '/states, stored/ { print $1 }' report) states)"
[ "$verdict" = "$expected" ] || { cat report; exit 1; }
