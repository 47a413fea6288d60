# Installing and packaging.

PREFIX ?= $(if $(filter 0,$(shell id -u)),/usr/local,$(HOME)/.local)
ARCHES ?= amd64 arm64

.PHONY: install dist test-install manual-binary

manual-binary: need-go
	go build -tags manual -ldflags '-X main.version=$(VERSION)' -o bin/stagefs-manual ./cmd/stagefs

# Not every shell expands the ~ of PREFIX=~/.local.
install: build manual-binary
	packaging/install.sh bin/stagefs bin/stagefs-manual '$(DESTDIR)$(patsubst ~/%,$(HOME)/%,$(PREFIX))'

dist: manual-binary
	packaging/dist.sh '$(VERSION)' bin/stagefs-manual $(ARCHES)

# Installs the packages, and a clone of HEAD, into directories of the test's own.
test-install: dist
	@test/need.sh fusermount3:fuse3 git:git dpkg:dpkg man:man-db rpm:rpm qemu-aarch64-static:qemu-user-static
	GOMODCACHE=$$(go env GOMODCACHE) go test -tags install -count=1 -timeout 20m $(TESTFLAGS) ./test/install
