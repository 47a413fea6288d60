"""Small jobs that check their own results: jobs.py FUNCTION FOLDER."""

import os
import sys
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


def make_shards(folder: Path) -> None:
    samples(ROWS).save_to_disk(folder / "train", num_shards=12)


def train_on_shards(folder: Path) -> None:
    data = datasets.load_from_disk(str(folder / "train"))
    for epoch in range(2):
        check_rows(data.shuffle(seed=epoch), ROWS)
    mapped = data.shuffle(seed=2).map(lambda row: {"audio": row["audio"][::-1]}, num_proc=2)
    check_rows(mapped, ROWS, step=-1)
    mapped.save_to_disk(folder / "mapped", num_shards=4)


def check_mapped(folder: Path) -> None:
    check_rows(datasets.load_from_disk(str(folder / "mapped")), ROWS, step=-1)


def make_parquet(folder: Path) -> None:
    samples(1000).to_parquet(folder / "raw.parquet")


def load_parquet(folder: Path) -> None:
    os.chdir(folder)
    # Nodes share a cache only if they name the source alike, which a path through the working folder does.
    source = "/proc/self/cwd/raw.parquet"
    check_rows(datasets.Dataset.from_parquet(source, cache_dir=str(folder / "hf")), 1000)


def matrix() -> np.ndarray:
    return np.random.default_rng(1).random((2048, 1024))  # 16 MiB


def write_arrays(folder: Path) -> None:
    values = matrix()
    with h5py.File(folder / "features.h5", "w") as file:
        file.create_dataset("x", data=values[:1024], chunks=(64, 1024), maxshape=(None, 1024), fletcher32=True)
    with h5py.File(folder / "features.h5", "a") as file:
        file["x"].resize(len(values), axis=0)
        file["x"][1024:] = values[1024:]
    mapped = np.lib.format.open_memmap(folder / "mapped.npy", "w+", values.dtype, values.shape)
    mapped[::2] = values[::2]
    del mapped
    mapped = np.load(folder / "mapped.npy", mmap_mode="r+")
    mapped[1::2] = values[1::2]
    mapped.flush()
    np.savez(folder / "weights.npz", x=values)


def check_arrays(folder: Path) -> None:
    values = matrix()
    with h5py.File(folder / "features.h5") as file:
        assert np.array_equal(file["x"][:], values)
    assert np.array_equal(np.load(folder / "mapped.npy", mmap_mode="r"), values)
    assert np.array_equal(np.load(folder / "weights.npz")["x"], values)


def open_twice(folder: Path) -> None:
    with h5py.File(folder / "busy.h5", "w") as file:
        file.flush()
        try:
            h5py.File(Path(os.environ["OTHER_NODE"]) / "busy.h5").close()
        except OSError as error:
            print(error)


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]))
