#!/bin/sh
# Makes format1.tar.gz with the program of release c8e2907. Run it as root:
#
#     unshare --mount --pid --fork --mount-proc --kill-child ./make-format1.sh PROGRAM
#
# The archive has the origin's files and the cache that the release made of them.
set -eu
program=$1
archive=$(cd "$(dirname "$0")" && pwd)/format1.tar.gz
work=$(mktemp -d /var/tmp/format1.XXXXXX)
trap 'rm -rf "$work"' EXIT
cd "$work"
mkdir -p origin/data mnt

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

"$program" mount origin mnt --cache-dir="$work/cache" --log-file=/dev/null
cat mnt/data/small mnt/data/medium mnt/data/large >/dev/null
dd if=mnt/data/partial of=/dev/null bs=4096 skip=768 count=1 iflag=direct status=none
"$program" unmount mnt
flock cache true # The daemon has this lock until it has saved the index.
tar --create --gzip --file="$archive" --owner=0 --group=0 origin cache/format cache/data cache/index
