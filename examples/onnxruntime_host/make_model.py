"""Write a small CNN with the custom op that host.cpp implements.

usage: make_model.py OUTPUT
"""

import sys

import numpy as np
import onnx
import onnx.parser

GRAPH = """
<ir_version: 9, opset_import: ["" : 17, "example" : 1]>
cnn (float[1,3,16,16] image) => (float[1,10] scores) {
  first = Conv <pads = [1,1,1,1]> (image, stem)
  squashed = example.Squash(first)
  second = Conv <pads = [1,1,1,1]> (squashed, body)
  rectified = Relu(second)
  flat = Flatten(rectified)
  scores = MatMul(flat, head)
}"""
WEIGHTS = {"stem": (16, 3, 3, 3), "body": (8, 16, 3, 3), "head": (8 * 16 * 16, 10)}


def main(path: str) -> None:
    model = onnx.parser.parse_model(GRAPH)
    random = np.random.default_rng(0)
    for name, shape in WEIGHTS.items():
        weight = random.normal(scale=0.2, size=shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    onnx.save(model, path)


if __name__ == "__main__":
    main(sys.argv[1])
