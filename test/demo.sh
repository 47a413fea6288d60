#!/bin/sh
# Reads a sample dataset from a simulated slow origin: directly, then through stagefs, cold and warm.
# stagefs and slowstore must be on PATH.
set -eu

if ! [ -r /dev/fuse ] || ! [ -w /dev/fuse ]; then
	echo "The demo has to open /dev/fuse, which distributions ship with mode 0666. Run it as root, or ask your admin." >&2
	exit 1
fi

dir=$(mktemp -d /var/tmp/stagefs-demo-XXXXXX)
store=
clean_up() {
	stagefs unmount "$dir/mnt" || fusermount3 -uz "$dir/mnt" || true
	if [ -n "$store" ]; then
		fusermount3 -uz "$dir/origin" || true
		kill "$store" 2>/dev/null || true
	fi
	# Only rmdir touches the mount points, in case one is still mounted.
	rm -rf "$dir/backing" "$dir/cache" "$dir/control"
	rmdir "$dir/mnt" "$dir/origin" "$dir"
}
trap clean_up EXIT
trap 'exit 130' INT TERM HUP

# pass LABEL FOLDER reads every file, and fails unless the bytes are right.
pass() {
	start=$(date +%s%N)
	sum=$(cat "$2"/* | cksum)
	printf '  %-26s %6d ms\n' "$1" $((($(date +%s%N) - start) / 1000000))
	[ "$sum" = "$right" ] || { echo "wrong bytes from $2" >&2; exit 1; }
}

mkdir "$dir/backing" "$dir/origin" "$dir/mnt"
for shard in 1 2 3 4; do
	head -c 32M /dev/urandom >"$dir/backing/shard-$shard.arrow"
done
right=$(cat "$dir"/backing/* | cksum)
slowstore "$dir/backing" "$dir/origin" "$dir/control" rtt_us=1000 stream_mbs=50 link_mbs=200 &
store=$!
sleep 2.2 # Files changed in the last two seconds are not cached.
[ -S "$dir/control" ] || { echo "The sample origin did not start." >&2; exit 1; }

echo "Reading 128 MiB from a simulated origin (1 ms a call, 50 MB/s a stream, 200 MB/s in all):"
pass "without stagefs" "$dir/origin"
stagefs mount "$dir/origin" "$dir/mnt" --read-only --cache-dir "$dir/cache" --cache-size 256M
pass "through stagefs, cold" "$dir/mnt"
for shard in "$dir"/mnt/*; do # Empty the kernel's pages, so that the next pass reads the cache.
	dd if="$shard" iflag=nocache count=0 status=none
done
pass "through stagefs, warm" "$dir/mnt"
echo
stagefs status "$dir/mnt"
