"""One of several MPI ranks that share files through MPI-IO: ranks.py DIRECTORY."""

import sys
from pathlib import Path

import numpy as np
from mpi4py import MPI

BLOCK, BLOCKS_PER_RANK = 5000, 16  # Neighbouring blocks share a page.
WORLD = MPI.COMM_WORLD


def make_visible(file: MPI.File) -> None:
    """The standard asks for this sequence between one rank's write and another's read."""
    file.Sync()
    WORLD.Barrier()
    file.Sync()


def mark(step: int, rank: int) -> int:
    return 10 * step + rank


def check(file: MPI.File, steps: list[int]) -> None:
    """Read the whole file, in which each rank's blocks must be those of its step."""
    file.Set_view()
    blocks = np.empty((BLOCKS_PER_RANK, WORLD.size, BLOCK), np.uint8)
    file.Read_at(0, blocks)
    for rank, step in enumerate(steps):
        found = np.unique(blocks[:, rank]).tolist()
        assert found == [mark(step, rank)], f"rank {WORLD.rank} read {found} from rank {rank} at step {step}"
    make_visible(file)


def take_turns(path: Path) -> None:
    """Ranks own interleaved blocks, so a collective write reads and rewrites the others' blocks too."""
    file = MPI.File.Open(WORLD, str(path), MPI.MODE_CREATE | MPI.MODE_RDWR)
    stripes = MPI.BYTE.Create_vector(BLOCKS_PER_RANK, BLOCK, BLOCK * WORLD.size).Commit()
    steps = [0] * WORLD.size
    for step, writers in enumerate([[0, 1], [0], [1], [0], [0, 1]], start=1):
        count = BLOCK * BLOCKS_PER_RANK if WORLD.rank in writers else 0
        file.Set_view(BLOCK * WORLD.rank, MPI.BYTE, stripes)
        file.Write_at_all(0, np.full(count, mark(step, WORLD.rank), np.uint8))
        make_visible(file)
        for rank in writers:
            steps[rank] = step
        check(file, steps)
    file.Close()


if __name__ == "__main__":
    for name in ("field.bin", "field.ckpt"):
        take_turns(Path(sys.argv[1]) / name)
    print(f"rank {WORLD.rank} of {WORLD.size} is done")
