"""Small jobs that check their own results: jobs.py FUNCTION DIRECTORY."""

import os
import sys
import time
from pathlib import Path

import datasets
import h5py
import numpy as np

ROWS, ROW_BYTES = 8000, 16384  # 125 MiB


def sample(index: int) -> bytes:
    return np.random.default_rng(index).bytes(ROW_BYTES)


def samples(count: int) -> datasets.Dataset:
    return datasets.Dataset.from_dict({"id": range(count), "audio": [sample(i) for i in range(count)]})


def check_rows(data: datasets.Dataset, count: int, step: int = 1) -> None:
    seen = []
    for row in data:
        assert row["audio"] == sample(row["id"])[::step], f"wrong bytes in row {row['id']}"
        seen.append(row["id"])
    assert sorted(seen) == list(range(count))


def make_shards(directory: Path) -> None:
    samples(ROWS).save_to_disk(directory / "train", num_shards=12)


def train_on_shards(directory: Path) -> None:
    data = datasets.load_from_disk(str(directory / "train"))
    for epoch in range(2):
        check_rows(data.shuffle(seed=epoch), ROWS)
    mapped = data.shuffle(seed=2).map(lambda row: {"audio": row["audio"][::-1]}, num_proc=2)
    check_rows(mapped, ROWS, step=-1)
    mapped.save_to_disk(directory / "mapped", num_shards=4)


def check_mapped(directory: Path) -> None:
    check_rows(datasets.load_from_disk(str(directory / "mapped")), ROWS, step=-1)


def make_parquet(directory: Path) -> None:
    samples(1000).to_parquet(directory / "raw.parquet")


def load_parquet(directory: Path) -> None:
    os.chdir(directory)
    # Nodes share a cache only if they name the source alike, which a path through the working directory does.
    source = "/proc/self/cwd/raw.parquet"
    check_rows(datasets.Dataset.from_parquet(source, cache_dir=str(directory / "hf")), 1000)


def matrix() -> np.ndarray:
    return np.random.default_rng(1).random((2048, 1024))  # 16 MiB


def write_arrays(directory: Path) -> None:
    values = matrix()
    with h5py.File(directory / "features.h5", "w") as file:
        file.create_dataset("x", data=values[:1024], chunks=(64, 1024), maxshape=(None, 1024), fletcher32=True)
    with h5py.File(directory / "features.h5", "a") as file:
        file["x"].resize(len(values), axis=0)
        file["x"][1024:] = values[1024:]
    mapped = np.lib.format.open_memmap(directory / "mapped.npy", "w+", values.dtype, values.shape)
    mapped[::2] = values[::2]
    del mapped
    mapped = np.load(directory / "mapped.npy", mmap_mode="r+")
    mapped[1::2] = values[1::2]
    mapped.flush()
    np.savez(directory / "weights.npz", x=values)


def check_arrays(directory: Path) -> None:
    values = matrix()
    with h5py.File(directory / "features.h5") as file:
        assert np.array_equal(file["x"][:], values)
    assert np.array_equal(np.load(directory / "mapped.npy", mmap_mode="r"), values)
    assert np.array_equal(np.load(directory / "weights.npz")["x"], values)


def open_twice(directory: Path) -> None:
    with h5py.File(directory / "busy.h5", "w") as file:
        file.flush()
        try:
            h5py.File(Path(os.environ["OTHER_NODE"]) / "busy.h5").close()
        except OSError as error:
            print(error)


def write_live(directory: Path) -> None:
    """Add a row for each line of input, in HDF5's single-writer, multiple-reader mode."""
    with h5py.File(directory / "live.h5", "w", libver="latest") as file:
        rows = file.create_dataset("rows", (0, 1024), "i8", maxshape=(None, 1024), chunks=(2, 1024))
        file.swmr_mode = True
        print("ready", flush=True)
        for index, _ in enumerate(sys.stdin):
            rows.resize(index + 1, axis=0)
            rows[index] = index + 1
            rows.flush()


def read_live(directory: Path) -> None:
    with h5py.File(directory / "live.h5", libver="latest", swmr=True) as file:
        rows = file["rows"]
        for index in range(6):
            print("next", flush=True)
            deadline = time.monotonic() + 30
            while len(rows) <= index or not np.all(rows[index] == index + 1):
                assert time.monotonic() < deadline, f"row {index} did not show; there are {len(rows)}"
                time.sleep(0.05)
                rows.refresh()


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]))
