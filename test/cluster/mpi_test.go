//go:build cluster

package cluster

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"stagefs/test/node"
)

// mpiRank sends every other rank a MiB that it has read from the origin. The ranks of each node then fill
// their own rows of one mapped array, and read each other's memory as MPI does for large messages.
const mpiRank = `import ctypes, mmap, os, sys
from mpi4py import MPI
world, origin, size = MPI.COMM_WORLD, sys.argv[1], 1 << 20
with open(origin + "/shard", "rb") as file:
    parts = [file.read(size) for _ in range(world.size)]
for shift in range(1, world.size):
    source, got = (world.rank - shift) % world.size, bytearray(size)
    world.Sendrecv(parts[world.rank], (world.rank + shift) % world.size, recvbuf=got, source=source)
    assert got == parts[source], f"the message from rank {source} is wrong"

here = world.Split_type(MPI.COMM_TYPE_SHARED)
assert len(set(here.allgather(os.stat(origin).st_dev))) == 1, "the node has several mounts"
path = f"{origin}/rows-{here.bcast(world.rank)}"
if here.rank == 0:
    with open(path, "wb") as file:
        file.write(bytes(100 * here.size))
here.Barrier()
with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as rows:
    rows[100 * here.rank : 100 * (here.rank + 1)] = b"x" * 100
    here.Barrier()
    rows.flush()

libc, word, got = ctypes.CDLL(None, use_errno=True), ctypes.c_long(here.rank), ctypes.c_long(-1)
libc.prctl(0x59616D61, ctypes.c_long(-1), 0, 0, 0)  # PR_SET_PTRACER_ANY, for Yama
neighbour = (here.rank + 1) % here.size
pid, address = here.allgather((os.getpid(), ctypes.addressof(word)))[neighbour]
span = ctypes.c_long * 2
libc.process_vm_readv(pid, span(ctypes.addressof(got), 8), 1, span(address, 8), 1, 0)
assert got.value == neighbour, os.strerror(ctypes.get_errno())
world.Barrier()
os.write(1, f"one of {here.size} on its node, and of {world.size} in all\n".encode())
`

// mpiPrograms is where `make test-cluster` has installed an MPI library and mpi4py.
func mpiPrograms(c *cluster, library string) string {
	dir := cmp.Or(os.Getenv("CLUSTER_TOOLS"), "/var/cache/stagefs-cluster") + "-" + library + "/bin"
	c.Need(dir + "/mpiexec")
	return dir
}

func TestFourMPIRanksOnEachNodeShareAMountAndExchangeLargeMessages(t *testing.T) {
	for name, how := range map[string]struct{ library, launch string }{
		"MPICH under srun":       {"mpich", "srun --mpi=pmi2"},
		"MPICH under mpiexec":    {"mpich", "mpiexec -n 8 -ppn 4"},
		"Open MPI under mpiexec": {"openmpi", "mpiexec -n 8 --map-by ppr:4:node --bind-to none --oversubscribe"},
	} {
		t.Run(name, func(t *testing.T) {
			onCluster(t, withoutHooks, func(c *cluster) {
				c.Put("shard", 8*node.MiB)
				c.Settle()
				program := filepath.Join(c.UserDir("programs"), "rank.py")
				c.Must(os.WriteFile(program, []byte(mpiRank), 0o644))
				script := fmt.Sprintf(`PATH=%s:$PATH; %s stagefs run "$1" --scratch 8M -- python %s "$1"`, mpiPrograms(c, how.library), how.launch, program)
				output := c.submit(node.User, script, "--nodes=2", "--ntasks-per-node=4").ends("COMPLETED")
				c.expect(output, "one of 4 on its node, and of 8 in all", 8)
				c.expect(output, "stagefs: warning", 0)
				c.expect(output, "spent waiting for the origin", 2)
				c.expect(c.Sh(c.Backing, "cat rows-*"), strings.Repeat("x", 800), 1)
			})
		})
	}
}

func TestMPIRanksWithDifferentOriginsStillExchangeLargeMessages(t *testing.T) {
	for _, library := range []string{"mpich", "openmpi"} {
		t.Run(library, func(t *testing.T) {
			node.Run(t, func(n *node.Node) {
				programs := mpiPrograms(&cluster{Node: n}, library)
				n.Put("part/shard", 8*node.MiB)
				const rank = `import sys
from mpi4py import MPI
data = open(sys.argv[1], "rb").read()
theirs = bytearray(len(data))
other = 1 - MPI.COMM_WORLD.rank
MPI.COMM_WORLD.Sendrecv(data, other, recvbuf=theirs, source=other)
sys.exit(theirs != data)`
				n.As(node.User).Sh("/", `PATH=$1:$PATH; export PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
					timeout 60 mpiexec -n 1 stagefs run "$2:ro" -- python -c "$3" "$2/part/shard" : \
						-n 1 stagefs run "$2/part" -- python -c "$3" "$2/part/shard"`, programs, n.Origin, rank)
			})
		})
	}
}
