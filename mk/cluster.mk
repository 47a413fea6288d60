# A real Slurm of several nodes, real Apptainer and real MPI, in namespaces of their own. Needs root.

.PHONY: test-cluster test-cluster-vm cluster-mpi

# Readable by the plain users that the jobs run as.
CLUSTER_TOOLS ?= /var/cache/stagefs-cluster

test-cluster: need-go cluster-mpi
	@test "$$(id -u)" = 0 || { echo 'make test-cluster needs root.' >&2; exit 1; }
	@test/need.sh slurmctld:slurmctld slurmd:slurmd sbatch:slurm-client munged:munge ip:iproute2 \
		fusermount3:fuse3 busybox:busybox-static python3:python3
	@command -v apptainer >/dev/null || test -x '$(CLUSTER_TOOLS)/bin/apptainer' || { \
		command -v micromamba >/dev/null || { \
			echo 'make test-cluster needs apptainer on PATH, or micromamba to get it from conda-forge.' >&2; exit 1; }; \
		micromamba create -y -q -p '$(CLUSTER_TOOLS)' -c conda-forge apptainer; }
	CI=true CLUSTER_TOOLS='$(CLUSTER_TOOLS)' PATH="$$PATH:$(CLUSTER_TOOLS)/bin:/usr/sbin" go test -tags cluster -count=1 -parallel 2 -timeout 20m $(TESTFLAGS) ./test/cluster

# Slurm's cgroup plugins, in guests that have their own cgroups: version 1 on Linux 5.10, and version 2 on 6.12. Needs no root.
test-cluster-vm: need-go
	KERNELS='$(or $(KERNELS),5.10 6.12)' SUITE=cluster test/vm/run -test.run=UnderCgroups $(TESTFLAGS)

# The two libraries exclude each other, so each has an environment beside CLUSTER_TOOLS.
cluster-mpi:
	@for package in 'mpich>=5' openmpi; do \
		prefix='$(CLUSTER_TOOLS)'-$${package%%>*}; \
		test -x "$$prefix/bin/mpiexec" && continue; \
		command -v micromamba >/dev/null || { echo "make test-cluster needs micromamba to get $$package from conda-forge." >&2; exit 1; }; \
		micromamba create -y -q -p "$$prefix" -c conda-forge "$$package" mpi4py python || exit; \
	done
