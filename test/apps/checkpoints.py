"""Saves with PyTorch and safetensors, chosen by the file's suffix: checkpoints.py FUNCTION FILE."""

import signal
import sys
from pathlib import Path
from typing import NoReturn

import safetensors.torch
import torch

OLD_SEED, NEW_SEED = 1, 2


def weights(seed: int) -> dict[str, torch.Tensor]:
    generator = torch.Generator().manual_seed(seed)
    return {f"layer{i}": torch.rand(512, 512, generator=generator) for i in range(16)}  # 16 MiB


def write(path: Path, seed: int) -> None:
    if path.suffix == ".safetensors":
        safetensors.torch.save_file(weights(seed), path)
    else:
        torch.save(weights(seed), path)


def save_old(path: Path) -> None:
    write(path, OLD_SEED)


def save_new(path: Path) -> None:
    write(path, NEW_SEED)


def save_until_told_to_stop(path: Path) -> None:
    """Exit with success on SIGTERM, as a job does that expects to be requeued."""
    signal.signal(signal.SIGTERM, lambda _number, _frame: sys.exit(0))
    save_new(path)


class Unpicklable:
    def __reduce__(self) -> NoReturn:
        raise ValueError("this cannot be saved")


def save_and_raise(path: Path) -> None:
    """Each library finds the bad value only after the file has been truncated."""
    if path.suffix == ".safetensors":
        with path.open("wb") as file:
            file.write(safetensors.torch.save({"not contiguous": torch.rand(4, 8).T}))
    else:
        torch.save({"model": weights(NEW_SEED), "hook": Unpicklable()}, path)


def check_new(path: Path) -> None:
    load = safetensors.torch.load_file if path.suffix == ".safetensors" else torch.load
    torch.testing.assert_close(load(path), weights(NEW_SEED), rtol=0, atol=0)


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]))
