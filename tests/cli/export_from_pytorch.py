"""Writes FOLDER/NAME/model.onnx, data.npz and expected.npy for each case of test_pytorch_exports.py. Needs torch."""

import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.ao import quantization


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.bag = function, nn.EmbeddingBag(12, 3)

    def forward(self, x):
        return self.function(self, x)


def whole(x):
    return (x * 5).long()


FUNCTIONS = {
    "floor_divide": lambda _, x: (
        torch.div(whole(x), -3, rounding_mode="floor") + torch.div(x, 0.7, rounding_mode="floor")
    ),
    "sort": lambda _, x: sum(torch.sort(x, dim=0, descending=True)),
    "topk": lambda _, x: sum(torch.topk(x, 3, largest=False)),
    "slice": lambda _, x: x[1:, -5::2],
    "flip": lambda _, x: torch.flip(x, [0, 1]),
    "fmod": lambda _, x: torch.fmod(x, -0.3) + torch.fmod(whole(x), 3) + torch.remainder(whole(x), -3),
    "embedding_bag": lambda self, x: self.bag(whole(x).abs().flatten() % 12, torch.tensor([0, 5, 9])),
    "isfinite": lambda _, x: torch.isfinite(torch.log(whole(x).float())).float(),
    "nan_to_num": lambda _, x: torch.nan_to_num(torch.log(whole(x).float()), nan=2.0, neginf=-3.0),
    "masked_softmax": lambda _, x: torch.softmax(x.masked_fill(x < x.mean(1, keepdim=True), -torch.inf), -1),
}


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.enter, self.leave, self.skip = (
            quantization.QuantStub(),
            quantization.DeQuantStub(),
            nn.quantized.FloatFunctional(),
        )
        self.stem, self.relu, self.conv = nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 3, padding=1)
        self.head = nn.Linear(8 * 4 * 4, 10)

    def forward(self, x):
        x = self.relu(self.stem(self.enter(x)))
        return self.leave(self.head(self.skip.add(x, self.conv(x)).flatten(1)))


def quantized(fake, per_channel):
    model = Residual().eval()
    quantization.fuse_modules(model, [["stem", "relu"]], inplace=True)
    scheme = torch.per_channel_symmetric if per_channel else torch.per_tensor_symmetric
    observer = (
        quantization.MovingAveragePerChannelMinMaxObserver if per_channel else quantization.MovingAverageMinMaxObserver
    )
    weight = {"dtype": torch.qint8, "qscheme": scheme, "quant_min": -128, "quant_max": 127}
    model.qconfig = quantization.QConfig(
        quantization.FakeQuantize.with_args(quant_min=0, quant_max=127),
        quantization.FakeQuantize.with_args(observer=observer, **weight),
    )
    model = quantization.prepare_qat(model.train())
    model(torch.randn(64, 3, 6, 6))
    model.apply(quantization.disable_observer).eval()
    return model if fake else quantization.convert(model)


def save(folder, model, x, **options):
    folder.mkdir()
    with torch.no_grad():
        np.save(folder / "expected.npy", model.eval()(x).numpy())
    np.savez(folder / "data.npz", x=x[None].numpy())
    torch.onnx.export(model, (x,), str(folder / "model.onnx"), input_names=["x"], output_names=["y"], **options)


if __name__ == "__main__":
    torch.manual_seed(0)
    root = Path(sys.argv[1])
    for name, function in FUNCTIONS.items():
        for dynamo in (False, True):
            save(root / f"float-{name}-{dynamo}", Function(function), torch.randn(4, 6), dynamo=dynamo)
    for fake in (False, True):
        for per_channel in (False, True):
            for fold in (False, True):
                folder = root / f"quantized-{fake}-{per_channel}-{fold}"
                options = {"dynamo": False, "opset_version": 17, "do_constant_folding": fold}
                save(folder, quantized(fake, per_channel), torch.randn(16, 3, 6, 6), **options)
