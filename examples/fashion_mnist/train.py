"""Train the demo's CNN on Fashion-MNIST and write it, with its samples, beside this script.

Needs torch, onnx and the data set's four idx files (Debian: dataset-fashion-mnist).
"""

import argparse
import gzip
from pathlib import Path

import numpy as np
import torch
from torch import nn

CALIBRATION_SAMPLES = 128
TEST_SAMPLES = 500
BATCH = 128


def conv(inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False), nn.BatchNorm2d(outputs)
    )


def separable(inputs: int, hidden: int, outputs: int, stride: int) -> list[nn.Module]:
    return [
        conv(inputs, hidden, 1),
        nn.ReLU6(),
        conv(hidden, hidden, 3, stride, groups=hidden),
        nn.ReLU6(),
        conv(hidden, outputs, 1),
    ]


class Residual(nn.Sequential):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + super().forward(x)


def network() -> nn.Module:
    return nn.Sequential(
        conv(1, 32, 3),
        nn.ReLU(),
        nn.MaxPool2d(2),
        Residual(conv(32, 32, 3), nn.ReLU(), conv(32, 32, 3)),
        nn.ReLU(),
        *separable(32, 96, 64, stride=2),
        Residual(*separable(64, 192, 64, stride=1)),
        conv(64, 128, 3),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(128, 10),
    )


def read_split(folder: Path, split: str) -> tuple[torch.Tensor, torch.Tensor]:
    def read(name: str, header_bytes: int) -> torch.Tensor:
        content = gzip.decompress((folder / f"{split}-{name}-ubyte.gz").read_bytes())
        return torch.tensor(np.frombuffer(content, np.uint8, offset=header_bytes))

    return read("images-idx3", 16).reshape(-1, 1, 28, 28) / 255, read("labels-idx1", 8).long()


def train(model: nn.Module, images: torch.Tensor, labels: torch.Tensor, epochs: int) -> None:
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=epochs * -(-len(images) // BATCH))
    for epoch in range(epochs):
        for batch in torch.randperm(len(images)).split(BATCH):
            loss = nn.functional.cross_entropy(model(images[batch]), labels[batch])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
        print(f"epoch {epoch + 1}: last loss {loss.item():.3f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--epochs", type=int, default=3)
    args = parser.parse_args()
    torch.manual_seed(0)
    images, labels = read_split(args.data, "train")
    test_images, test_labels = read_split(args.data, "t10k")
    model = network()
    train(model, images, labels, args.epochs)

    here = Path(__file__).parent
    torch.onnx.export(
        model.eval(),
        (images[:1],),
        str(here / "model.onnx"),
        input_names=["image"],
        output_names=["logits"],
        dynamic_axes={"image": {0: "batch"}, "logits": {0: "batch"}},
        opset_version=13,
        dynamo=False,
    )
    np.savez_compressed(here / "calib.npz", image=images[:CALIBRATION_SAMPLES].numpy())
    np.savez_compressed(here / "test.npz", image=test_images[:TEST_SAMPLES].numpy())
    np.savetxt(here / "test-labels.txt", test_labels[:TEST_SAMPLES].numpy(), fmt="%d")


if __name__ == "__main__":
    main()
