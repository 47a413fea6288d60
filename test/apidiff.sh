#!/bin/sh
# apidiff.sh RELEASE PACKAGE...
# Fails if a package's exported names have changed incompatibly since that commit.
set -eu
cd "$(dirname "$0")/.."
release=$1
shift

git cat-file -e "$release^{commit}" 2>/dev/null || {
	echo "The release $release is not in this clone. Get its history with: git fetch --unshallow" >&2
	exit 1
}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
GOBIN=$work go install golang.org/x/exp/cmd/apidiff@v0.0.0-20261211212107-2c960c75c82f
mkdir "$work/release"
git archive "$release" | tar -x -C "$work/release"

status=0
for package in "$@"; do
	(cd "$work/release" && "$work/apidiff" -w "$work/api" "./$package")
	# apidiff exits with 0 whatever it finds.
	changes=$("$work/apidiff" -incompatible "$work/api" "./$package")
	if [ -n "$changes" ]; then
		printf 'Incompatible changes in %s since %s:\n%s\n' "$package" "$release" "$changes" >&2
		status=1
	fi
done
exit $status
