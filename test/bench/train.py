"""Trains a small image classifier: train.py DATASET RESULTS. With --make COUNT DATASET it makes the images."""

import sys
from pathlib import Path

import torch
from torchvision import datasets, transforms

CLASSES, EPOCHS, SIDE = 50, 3, 128


def make(count: int, dataset: Path) -> None:
    torch.manual_seed(0)
    for number in range(count):
        directory = dataset / f"class-{number % CLASSES}"
        directory.mkdir(parents=True, exist_ok=True)
        transforms.ToPILImage()(torch.rand(3, SIDE, SIDE)).save(directory / f"{number}.jpg")


def train(dataset: Path, results: Path) -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    images = datasets.ImageFolder(dataset, transforms.Compose([transforms.CenterCrop(32), transforms.ToTensor()]))
    batches = torch.utils.data.DataLoader(images, batch_size=64, shuffle=True, num_workers=2)
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 32 * 32, 256), torch.nn.ReLU(), torch.nn.Linear(256, CLASSES))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    with open(results / "loss.log", "w", buffering=1) as log:
        for epoch in range(EPOCHS):
            for pictures, labels in batches:
                optimizer.zero_grad()
                loss = torch.nn.functional.cross_entropy(model(pictures), labels)
                loss.backward()
                optimizer.step()
                print(epoch, loss.item(), file=log)
            torch.save(model.state_dict(), results / f"epoch-{epoch}.pt")


if __name__ == "__main__":
    if sys.argv[1] == "--make":
        make(int(sys.argv[2]), Path(sys.argv[3]))
    else:
        train(Path(sys.argv[1]), Path(sys.argv[2]))
