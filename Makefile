# Each target installs what it needs, or names it. More targets are in mk/.

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)

# Every target compiles alike, so that all of them share Go's build cache.
export CGO_ENABLED := $(if $(filter -race,$(TESTFLAGS)),1,0)
export GOFLAGS += -trimpath

# Debian's packages for `make test`, each after the program that shows it is there.
TEST_NEEDS := fusermount3:fuse3 mkfs.ext4:e2fsprogs gcc:gcc busybox:busybox-static git:git rsync:rsync \
	sqlite3:sqlite3 fio:fio getfattr:attr setfacl:acl setpriv:util-linux python3:python3 \
	zip:zip unzip:unzip 7zz:7zip zstd:zstd xz:xz-utils bzip2:bzip2 pigz:pigz pbzip2:pbzip2

# The tags that keep the long suites out of `make test`.
TAGS = $(shell grep -rhE '^//go:build [a-z]+$$' --include='*.go' . | cut -d' ' -f2 | \
	grep -vxE 'linux|race|ignore|amd64|arm64' | sort -u | paste -sd,)

.PHONY: build deps demo test lint clean need-go

build: need-go
	go build -ldflags '-X main.version=$(VERSION)' -o bin/ ./cmd/stagefs

deps:
	@test/need.sh $(TEST_NEEDS)

demo: build
	@test/need.sh fusermount3:fuse3
	go build -o bin/ ./test/slowstore
	@PATH="$(CURDIR)/bin:$$PATH" test/demo.sh

# The race detector needs a C compiler.
RACE = $(shell command -v gcc >/dev/null && echo -race)
WITH_CGO = $(if $(RACE),CGO_ENABLED=1)

UNIT_TESTS = $(shell go list ./... | grep -v '^stagefs/test/')
# Packages with tests that the race detector leaves out. They run again without it.
LARGE_UNIT_TESTS = $(sort $(dir $(shell grep -rl '^//go:build !race' --include='*_test.go' .)))
# The longest start first, so that none is left to run alone.
MOUNT_TESTS := ./test/writes ./test/faults ./test/jobs ./test/reads ./test/...
GO_TEST = go test -vet=off -count=1 -timeout 14m

# Without the packages, the tests that need them are skipped. Vetting is part of `make lint`.
# The race detector would sleep for a second at the end of each package's unit tests.
# In mount tests the race detector is in stagefs, not in the test that drives it. They spend much of
# their time waiting, so 20 run at once even on two cores.
test: need-go
	-@test/need.sh $(TEST_NEEDS)
	$(WITH_CGO) GORACE=atexit_sleep_ms=0 $(GO_TEST) $(RACE) $(TESTFLAGS) $(UNIT_TESTS)
	$(WITH_CGO) go run $(RACE) ./test/withprograms env CGO_ENABLED=$(CGO_ENABLED) $(GO_TEST) -p 4 -parallel 5 $(TESTFLAGS) $(MOUNT_TESTS) $(LARGE_UNIT_TESTS)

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
