.PHONY: test-vm test-resume-mutants bench-vm soak soak-vm fuzz

# Debian's own kernels and their NFS servers, under QEMU. TESTFLAGS=-test.run=Locks picks tests, and KERNELS='5.10 6.12' kernels.
test-vm: need-go
	test/vm/run $(TESTFLAGS)

# What SQLite and HDF5 cost over NFS, with and without stagefs. OTHER_STAGEFS=PATH adds another build.
bench-vm: need-go
	KERNELS='$(or $(KERNELS),6.1)' test/vm/run '-test.run=^$$' -test.bench=. -test.benchtime=1x $(TESTFLAGS)

# Shows that test/resume fails when stage-out publishes in a wrong order.
test-resume-mutants: need-go
	test/resume/mutants $(TESTFLAGS)

SEED ?= 1
KILLS ?= 20
soak: need-go
	@test/need.sh fusermount3:fuse3 mkfs.ext4:e2fsprogs
	go test -tags soak -count=1 -run LongWalk $(TESTFLAGS) ./test/reads
	go test -tags soak -count=1 -v -timeout=0 $(TESTFLAGS) ./test/soak -args -seed=$(SEED) -kills=$(KILLS)

# The soak in the QEMU guest, where a long series cannot harm the machine: make soak-vm KILLS=200
soak-vm: need-go
	KERNELS='$(or $(KERNELS),6.1)' SUITE=soak test/vm/run -seed=$(SEED) -kills=$(KILLS) $(TESTFLAGS)

FUZZTIME ?= 10s
fuzz: need-go
	@set -e; grep -rHo --include='*_test.go' '^func Fuzz[A-Za-z0-9]*' . | while IFS=': ' read -r file _ name; do \
		echo "$$name"; go test -run='^$$' -fuzz="^$$name\$$" -fuzztime=$(FUZZTIME) "$$(dirname "$$file")"; \
	done
