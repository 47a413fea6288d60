#!/bin/sh
# Runs one job on a simulated slow origin: directly, through the cache, and with its files staged in.
# stagefs and slowstore must be on PATH.
set -eu

if ! [ -r /dev/fuse ] || ! [ -w /dev/fuse ]; then
	echo "The demo has to open /dev/fuse, which distributions ship with mode 0666. Run it as root, or ask your admin." >&2
	exit 1
fi

dir=$(mktemp -d /var/tmp/stagefs-demo-XXXXXX)
cd "$dir"
mkdir origin
# These keep the demo within its own directory, and stagefs's summaries out of its table.
export STAGEFS_CACHE_DIR="$dir/cache" STAGEFS_TRACE_DIR="$dir/traces" STAGEFS_QUIET=1

store=
stop_origin() {
	[ -n "$store" ] || return 0
	fusermount3 -uz origin || true
	kill "$store" 2>/dev/null || true
	wait "$store" 2>/dev/null || true
	store=
	rm -f control
}

# The origin's client keeps attributes for 3 s, as NFS does. Each job gets a new one, and so gains
# nothing from what the last job asked.
start_origin() {
	stop_origin
	slowstore "$dir/local" "$dir/origin" control rtt_us=1000 stream_mbs=50 link_mbs=200 attr_ms=3000 &
	store=$!
	for _ in $(seq 200); do
		[ -S control ] && return
		sleep 0.05
	done
	echo "The sample origin did not start." >&2
	exit 1
}

empty_cache() {
	[ -d cache ] || return 0
	flock cache true # The daemon has this lock until it has ended.
	chmod -R u+w cache
	rm -rf cache traces
}

clean_up() {
	stop_origin
	empty_cache
	# Only rmdir touches the mount point, in case it is still mounted.
	rm -rf local job traces
	rmdir origin "$dir"
}
trap clean_up EXIT
trap 'exit 130' INT TERM HUP

# time_job COMMAND... prints the time of a whole job, and fails unless it read the right bytes.
time_job() {
	start_origin
	start=$(date +%s%N)
	sum=$("$@")
	printf ' %6d ms' $((($(date +%s%N) - start) / 1000000))
	[ "$sum" = "$right" ] || { echo " wrong bytes: $*" >&2; exit 1; }
}

# row LABEL COMMAND... runs a job on a cold node, and then again.
row() {
	printf '%-17s' "$1"
	shift
	empty_cache
	time_job "$@"
	time_job "$@"
	printf '   %s\n' "$*"
}

# The job reads every file below its argument. Where stagefs cannot mount over the origin, it says
# in STAGEFS_ROOT where its view is.
cat >job <<'END'
cd "${STAGEFS_ROOT:-}$(pwd -P)/$1" && cat shards/* samples/*/* | cksum
END

mkdir -p local/data/shards
for part in 1 2 3 4; do
	head -c 16M /dev/urandom >"local/data/shards/$part.arrow"
	mkdir -p "local/data/samples/$part"
	head -c 4000K /dev/urandom | split -b 16K -d -a 3 - "local/data/samples/$part/"
done
tar -C local/data -cf local/data.tar .
right=$(sh job local/data)
sleep 2.2 # Files changed in the last two seconds are not cached.

echo "A job reads 64 MiB of shards and 1,000 small files from a simulated origin"
echo "(1 ms a call, 50 MB/s a stream, 200 MB/s in all, attributes kept for 3 s)."
printf '\n%-17s %9s %9s   %s\n' "" "First job" "Next job" "Command"
row "Origin" sh job origin/data
row "Cache" stagefs run origin:ro -- sh job origin/data
row "Staged directory" stagefs run --stage-in origin/data -- sh job origin/data
row "Staged archive" stagefs run --stage-in origin/data.tar=origin/data -- sh job origin/data
row "Local disk" sh job local/data
