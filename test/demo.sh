#!/bin/sh
# Runs one job on a simulated slow origin: directly, then as the first and the next job under stagefs.
# stagefs and slowstore must be on PATH.
set -eu

if ! [ -r /dev/fuse ] || ! [ -w /dev/fuse ]; then
	echo "The demo has to open /dev/fuse, which distributions ship with mode 0666. Run it as root, or ask your admin." >&2
	exit 1
fi

dir=$(mktemp -d /var/tmp/stagefs-demo-XXXXXX)
store=
clean_up() {
	if [ -n "$store" ]; then
		fusermount3 -uz "$dir/origin" || true
		kill "$store" 2>/dev/null || true
	fi
	# Only rmdir touches the mount point, in case it is still mounted.
	rm -rf "$dir/backing" "$dir/cache" "$dir/control" "$dir/traces"
	rmdir "$dir/origin" "$dir"
}
trap clean_up EXIT
trap 'exit 130' INT TERM HUP

# The job reads every file below its first argument. Where stagefs cannot mount over the origin,
# it says in STAGEFS_ROOT where the cached view is.
# shellcheck disable=SC2016
reader='cd "${STAGEFS_ROOT:-}$0" && cat shards/* samples/*/* | cksum'

# job LABEL COMMAND... times a whole job, and fails unless it read the right bytes.
job() {
	label=$1
	shift
	start=$(date +%s%N)
	sum=$("$@")
	printf '  %-28s %6d ms\n' "$label" $((($(date +%s%N) - start) / 1000000))
	[ "$sum" = "$right" ] || { echo "wrong bytes: $label" >&2; exit 1; }
}

# staged runs the job under stagefs. The two flags only keep the demo within its own directory.
staged() {
	stagefs run "$dir/origin:ro" --quiet --cache-dir "$dir/cache" --trace-dir "$dir/traces" -- sh -c "$reader" "$dir/origin"
}

mkdir -p "$dir/backing/shards" "$dir/origin"
for part in 1 2 3 4; do
	head -c 16M /dev/urandom >"$dir/backing/shards/$part.arrow"
	mkdir -p "$dir/backing/samples/$part"
	head -c 4000K /dev/urandom | split -b 16K -d -a 3 - "$dir/backing/samples/$part/"
done
right=$(sh -c "$reader" "$dir/backing")
slowstore "$dir/backing" "$dir/origin" "$dir/control" rtt_us=1000 stream_mbs=50 link_mbs=200 &
store=$!
sleep 2.2 # Files changed in the last two seconds are not cached.
[ -S "$dir/control" ] || { echo "The sample origin did not start." >&2; exit 1; }

echo "A job reads 64 MiB of shards and 1,000 small files from a simulated origin"
echo "(1 ms a call, 50 MB/s a stream, 200 MB/s in all):"
job "without stagefs" sh -c "$reader" "$dir/origin"
job "stagefs, first job" staged
job "stagefs, next job" staged
job "from the local disk" sh -c "$reader" "$dir/backing"
flock "$dir/cache" true # The daemon has this lock until it has ended.
