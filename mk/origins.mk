# GlusterFS, MooseFS, CephFS and sshfs, one at a time. TESTFLAGS='-run MooseFS' picks one.

.PHONY: test-origins

test-origins: need-go
	@test "$$(id -u)" = 0 && command -v apt-get >/dev/null || { \
		echo 'make test-origins needs root on Debian, whose packages it unpacks without installing them.' >&2; exit 1; }
	@test/need.sh fusermount3:fuse3 ip:iproute2 setpriv:util-linux python3:python3
	packages=$$(test/origins/unpack) && ORIGINS_PACKAGES=$$packages CI=true \
		go test -tags origins -count=1 -parallel 1 -timeout 20m $(TESTFLAGS) ./test/origins
