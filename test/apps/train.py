"""Trains on two ranks, and resumes by the manual's recipe, which is in recipe.py: train.py --out DIR.

It prints the step that it resumes from, and at the end a digest of its weights.
With UNFINISHED set, it takes its time between saves and never takes its last step.
"""

import argparse
import hashlib
import os
import signal
import time
from pathlib import Path
from typing import Any

import recipe
import torch
import torch.distributed as dist
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.nn.parallel import DistributedDataParallel

RANKS, STEPS, WIDTH = 2, 20, 256


def take_step(model: torch.nn.Module, optimizer: torch.optim.Optimizer, step: int) -> None:
    batch = torch.rand(32, WIDTH, generator=torch.Generator().manual_seed(step * RANKS + dist.get_rank()))
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(model(batch), batch.flip(1)).backward()
    optimizer.step()


def train(rank: int, out: Path) -> None:
    dist.init_process_group("gloo", init_method="tcp://127.0.0.1:29500", rank=rank, world_size=RANKS)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    layers = torch.nn.Sequential(torch.nn.Linear(WIDTH, WIDTH), torch.nn.Tanh(), torch.nn.Linear(WIDTH, WIDTH))
    model = DistributedDataParallel(layers)
    optimizer = torch.optim.AdamW(model.parameters())

    def state_at(step: int) -> dict[str, Any]:
        weights, moments = get_state_dict(model, optimizer)
        return {"weights": weights, "moments": moments, "step": step}

    state = state_at(0)
    recipe.resume(state, out)
    set_state_dict(model, optimizer, model_state_dict=state["weights"], optim_state_dict=state["moments"])
    if rank == 0:
        print("resumed from", state["step"], flush=True)
    with open(out / f"rank-{rank}.log", "a", buffering=1) as log:
        for step in range(state["step"] + 1, STEPS + 1):
            if "UNFINISHED" in os.environ:
                signal.pause() if step == STEPS else time.sleep(1)
            take_step(model, optimizer, step)
            print(step, file=log)
            recipe.save(state_at(step), out, step)
    if rank == 0:
        print("weights", hashlib.sha256(b"".join(p.detach().numpy().tobytes() for p in model.parameters())).hexdigest())
    dist.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--out", type=Path, required=True)
    torch.multiprocessing.start_processes(train, (parser.parse_args().out,), RANKS, start_method="fork")
