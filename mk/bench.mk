# make bench [SECTIONS='speed scale'] [JOBS='small shards'] [SCALE=0.1]; see test/bench/README.md.

SCALE ?= 1

.PHONY: bench

bench: need-go
	@test/need.sh fusermount3:fuse3
	go build -o bin/ ./test/bench
	bin/bench -scale $(SCALE) -jobs '$(JOBS)' $(SECTIONS)
