# A real Slurm of several nodes and real Apptainer, in namespaces of their own. Needs root.

.PHONY: test-cluster

# Readable by the plain users that the jobs run as.
CLUSTER_TOOLS ?= /var/cache/stagefs-cluster

test-cluster: need-go
	@test "$$(id -u)" = 0 || { echo 'make test-cluster needs root.' >&2; exit 1; }
	@test/need.sh slurmctld:slurmctld slurmd:slurmd sbatch:slurm-client munged:munge ip:iproute2 \
		fusermount3:fuse3 busybox:busybox-static python3:python3 mpirun.openmpi:openmpi-bin
	@/usr/bin/python3 -c 'import mpi4py' 2>/dev/null || test/need.sh python3-mpi4py:python3-mpi4py
	@command -v apptainer >/dev/null || test -x '$(CLUSTER_TOOLS)/bin/apptainer' || { \
		command -v micromamba >/dev/null || { \
			echo 'make test-cluster needs apptainer on PATH, or micromamba to get it from conda-forge.' >&2; exit 1; }; \
		micromamba create -y -q -p '$(CLUSTER_TOOLS)' -c conda-forge apptainer; }
	CI=true PATH="$$PATH:$(CLUSTER_TOOLS)/bin:/usr/sbin" go test -tags cluster -count=1 -parallel 2 -timeout 20m $(TESTFLAGS) ./test/cluster
