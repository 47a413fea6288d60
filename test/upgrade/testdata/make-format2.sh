#!/bin/sh
# Makes format2.tar.gz with the program of release ac7d043. Run it as root:
#
#     unshare --mount --pid --fork --mount-proc --kill-child ./make-format2.sh PROGRAM
#
# The archive has the origin's files and the cache that the release made of them. It is taken under
# a live mount, since the index has a pin only for as long as that pin's mount lasts.
set -eu
program=$1
archive=$(cd "$(dirname "$0")" && pwd)/format2.tar.gz
work=$(mktemp -d /var/tmp/format2.XXXXXX)
trap 'rm -rf --one-file-system "$work"' EXIT
cd "$work"
mkdir -p origin/data mnt results
flags="--cache-dir=$work/cache --log-file=/dev/null"

# Each MiB repeats a line of its own, so chunks differ and the archive stays small.
put() {
	for mebibyte in $(seq 0 $(($2 >> 20))); do
		yes "$1 $mebibyte" | head -c 1048576
	done | head -c "$2" >"origin/data/$1"
}
put small 5000
put medium 1500000
put large 4200000
put partial 8388608
sleep 3 # A younger file is not cached.

# shellcheck disable=SC2086,SC2016 # One word for each flag, and the job expands its own variable.
{
	# A static origin leaves records of its directories.
	"$program" run "$work/origin:static" $flags -- sh -c 'ls -l "$0"/origin/data; cat "$0"/origin/data/small' "$work" >/dev/null
	# This job's destination becomes a file, so its output stays on the node and it exits with 1.
	"$program" run $flags --scratch=16MiB:soft --stage-out="$work/results" -- \
		sh -c 'rmdir results; touch results; echo "the only copy" >"$STAGEFS_OUT/result"' || true
	"$program" mount origin mnt $flags
}
cat mnt/data/large >/dev/null
dd if=mnt/data/partial of=/dev/null bs=4096 skip=768 count=1 iflag=direct status=none
"$program" prefetch --pin mnt/data/medium
sleep 3 # The index is written every two seconds.
tar --create --gzip --file="$archive" --owner=0 --group=0 origin cache
"$program" unmount mnt
