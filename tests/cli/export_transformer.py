"""Writes FOLDER/EXPORTER-OPSET.onnx, a block with each norm, activation and form of attention. Needs torch."""

import math
import sys
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

WIDTH = 16


class Block(nn.Module):
    def __init__(self, opset, dynamo):
        super().__init__()
        self.has_sdpa, self.has_rms_norm = opset >= 14, dynamo
        self.layers = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(7))
        self.gains = nn.ParameterList(torch.rand(WIDTH) + 0.5 for _ in range(4))

    def attention(self, x, fused):
        q, k, v = (layer(x).reshape(x.shape[0], x.shape[1], 2, 8).transpose(1, 2) for layer in list(self.layers)[:3])
        mask = x[:, None, None, :, 0]
        if fused:
            heads = functional.scaled_dot_product_attention(q, k, v, mask)
        else:
            heads = torch.softmax(q @ k.transpose(-1, -2) / math.sqrt(8) + mask, -1) @ v
        return x + heads.transpose(1, 2).clone(memory_format=torch.contiguous_format).reshape(x.shape)

    def rms_norm(self, x):
        return self.gains[1] * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6))

    def forward(self, x):
        x = self.attention(functional.layer_norm(x, (WIDTH,), self.gains[0], self.gains[1]), fused=False)
        x = self.attention(self.rms_norm(x), fused=self.has_sdpa)
        x = functional.layer_norm(functional.gelu(self.layers[3](x)), (WIDTH,))
        x = functional.gelu(self.layers[4](x), approximate="tanh")
        x = self.layers[5](functional.rms_norm(x, (WIDTH,), self.gains[2]) if self.has_rms_norm else self.rms_norm(x))
        x = 0.5 * x * (1 + torch.tanh(x * 0.7978845608 * (1 + 0.044715 * x * x)))
        return functional.silu(self.layers[6](x)) * x


if __name__ == "__main__":
    torch.manual_seed(0)
    for dynamo, opset in [(False, 9), (False, 11), (False, 14), (False, 17), (False, 20), (True, 18), (True, 21)]:
        path = Path(sys.argv[1], f"{'dynamo' if dynamo else 'script'}-{opset}.onnx")
        free = (
            {"dynamic_shapes": ({0: torch.export.Dim.DYNAMIC},)}
            if dynamo
            else {"dynamic_axes": {"x": {0: "batch", 1: "tokens"}}}
        )
        block, example = Block(opset, dynamo).eval(), (torch.randn(2, 5, WIDTH),)
        torch.onnx.export(block, example, path, input_names=["x"], opset_version=opset, dynamo=dynamo, **free)
