#!/bin/sh
# notices.sh
# Prints the licences of everything that is linked into stagefs, from the module cache.
# Run it with the CGO_ENABLED, GOOS and GOARCH of the build.
set -eu

# section TITLE DIRECTORY
section() {
	files=$(find "$2" -maxdepth 1 -type f -printf '%f\n' | grep -iE '^((un)?licen[cs]e|copying|copyright|notice|patents)' | LC_ALL=C sort)
	[ -n "$files" ] || { echo "$1 has no licence file in $2, so stagefs cannot be shipped with it." >&2; exit 1; }
	for file in $files; do
		printf '\n======== %s: %s\n\n' "$1" "$file"
		cat "$2/$file"
	done
}

modules=$(go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Version}} {{.Dir}}{{end}}{{end}}' ./cmd/stagefs)

cat <<'TEXT'
The stagefs program includes the software below. Each heading gives a Go module and its version,
and `go mod download MODULE@VERSION` fetches its source code.
TEXT
# Distributions move Go's licence out of GOROOT. golang.org/x/sys has the same text.
section 'The Go standard library and runtime' "$(go list -m -f '{{.Dir}}' golang.org/x/sys)"
printf '%s\n' "$modules" | LC_ALL=C sort -u | while read -r path version directory; do
	section "$path $version" "$directory"
done
