# Each target installs what it needs, or names it. More targets are in mk/.

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)

# Debian's packages for `make test`, each after the program that shows it is there.
TEST_NEEDS := fusermount3:fuse3 mkfs.ext4:e2fsprogs gcc:gcc busybox:busybox-static git:git rsync:rsync \
	sqlite3:sqlite3 fio:fio getfattr:attr setfacl:acl setpriv:util-linux python3:python3

# The tags that keep the long suites out of `make test`.
TAGS = $(shell grep -rhE '^//go:build [a-z]+$$' --include='*.go' . | cut -d' ' -f2 | \
	grep -vxE 'linux|race|ignore|amd64|arm64' | sort -u | paste -sd,)

.PHONY: build deps demo test lint clean need-go

build: need-go
	CGO_ENABLED=0 go build -trimpath -ldflags '-X main.version=$(VERSION)' -o bin/ ./cmd/stagefs

deps:
	@test/need.sh $(TEST_NEEDS)

demo: build
	@test/need.sh fusermount3:fuse3
	CGO_ENABLED=0 go build -o bin/ ./test/slowstore
	@PATH="$(CURDIR)/bin:$$PATH" test/demo.sh

# Without the packages, the tests that need them are skipped. The race detector needs a C compiler.
test: need-go
	-@test/need.sh $(TEST_NEEDS)
	go test $$(command -v gcc >/dev/null && echo -race) -count=1 -timeout 14m $(TESTFLAGS) ./...

lint: need-go
	@command -v golangci-lint >/dev/null || { echo 'make lint needs golangci-lint 2 on PATH:' \
		'go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@latest' >&2; exit 1; }
	go vet -tags '$(TAGS)' ./...
	golangci-lint run --build-tags '$(TAGS)' ./...

clean:
	rm -rf bin dist

need-go:
	@command -v go >/dev/null || { echo 'This needs Go 1.26 or later on PATH: https://go.dev/dl' >&2; exit 1; }

include $(wildcard mk/*.mk)
