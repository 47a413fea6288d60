#!/bin/sh
# dist.sh VERSION MANUAL-BINARY ARCH...
# Makes a tarball, a .deb and an .rpm for each architecture in dist/.
set -eu
umask 022
manual=$2 root=$PWD

# A package's version starts with a digit and has no hyphen; `git describe` promises neither.
version=$(printf %s "${1#v}" | tr -c 'A-Za-z0-9.+~' +)
case $version in
[0-9]*.*) ;;
*) version=0.0.0+$(git rev-list --count HEAD 2>/dev/null || echo 0).$version ;;
esac
shift 2

SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
export SOURCE_DATE_EPOCH

PATH=$PATH:$root/bin
command -v nfpm >/dev/null || GOBIN=$root/bin go install github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.48.0

rm -rf dist
mkdir dist
for arch in "$@"; do
	name=stagefs-$version-linux-$arch
	CGO_ENABLED=0 GOOS=linux GOARCH=$arch go build -trimpath -ldflags "-s -w -X main.version=$version" -o dist/stagefs ./cmd/stagefs
	packaging/install.sh dist/stagefs "$manual" "dist/$name"
	CGO_ENABLED=0 GOOS=linux GOARCH=$arch packaging/notices.sh >"dist/$name/share/doc/stagefs/THIRD-PARTY-NOTICES"
	# One commit always gives the same packages.
	find "dist/$name" -exec touch -d "@$SOURCE_DATE_EPOCH" {} +
	tar -C dist --sort=name --owner=0 --group=0 --numeric-owner -czf "dist/$name.tar.gz" "$name"
	for format in deb rpm; do
		(cd "dist/$name" && ARCH=$arch VERSION=$version nfpm package -f "$root/packaging/nfpm.yaml" -p $format -t ..)
	done
	rm -r dist/stagefs "dist/$name"
done
cd dist
sha256sum stagefs* >SHA256SUMS
