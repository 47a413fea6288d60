#!/bin/sh
# need.sh PROGRAM:PACKAGE...
# Installs the Debian package of each missing program, or names it and fails where it cannot.
set -eu
PATH=$PATH:/usr/sbin:/sbin

missing=
for pair in "$@"; do
	command -v "${pair%%:*}" >/dev/null || missing="$missing ${pair#*:}"
done
[ -n "$missing" ] || exit 0

if [ "$(id -u)" != 0 ] || ! command -v apt-get >/dev/null; then
	echo "Missing packages. On Debian or Ubuntu: sudo apt-get install$missing" >&2
	exit 1
fi
echo "Installing$missing"
apt-get update -qq
# shellcheck disable=SC2086 # One word for each package.
DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing >/dev/null
