"""Small quantized graphs in a short notation, for the tests of `inspect --target`."""

import re

import numpy as np
import onnx
import onnx.parser
from harness import report

IMAGE, MATRIX, TOKENS, ANY_TOKENS = "[1,16,6,6]", "[6,16]", "[1,6,16]", "[1,N,16]"


def make_constants():
    random = np.random.default_rng(0)
    scales = np.linspace(0.01, 0.02, 16, dtype=np.float32)

    def weights(*shape):
        return random.integers(-60, 60, shape).astype(np.int8)

    def peaks(shape, *places):
        array = np.zeros(shape, np.int8)
        for place in places:
            array[place] = 100
        return array

    return {
        **{name: np.float32(value) for name, value in {"s": 0.1, "s2": 0.07, "one": 1, "zero": 0, "six": 6}.items()},
        **{"u": np.uint8(100), "u0": np.uint8(0), "u128": np.uint8(128), "i": np.int8(0), "i5": np.int8(5)},
        **{"u16": np.uint16(0), "s16": np.float32(2**-16), "ucs": np.zeros(16, np.uint8), "twin": np.uint8(100)},
        **{"ws": scales, "wz": np.zeros(16, np.int8), "bs": scales * np.float32(0.1), "ss": np.float32(0.01)},
        **{"bi": np.arange(16, dtype=np.int32), "bf": scales * 3, "b8": weights(16)},
        **{"w": weights(16, 16, 3, 3), "m": weights(16, 16), "mu": weights(16, 16).view(np.uint8)},
        **{"wf": random.normal(size=(16, 16, 3, 3)).astype(np.float32), "mf": np.eye(16, dtype=np.float32)},
        "m4": (weights(16, 16) // 9).astype(onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4)),
        "blocks": scales[None],
        "depthwise": np.full((16, 1, 3, 3), 127, np.int8),
        "paired": peaks((16, 16, 3, 3), (5, 2, 1, 1), (5, 3, 1, 1)),
        "unpaired": peaks((16, 16, 3, 3), (5, 1, 1, 1), (5, 2, 1, 1)),
        "rgb_across_taps": peaks((16, 3, 3, 3), (5, 2, 0, 0), (5, 0, 0, 1)),
        "rgb_within": peaks((16, 3, 3, 3), (5, 1, 0, 0), (5, 2, 0, 0)),
        "rgb_within_pair": peaks((16, 3, 3, 3), (5, 0, 0, 1), (5, 1, 0, 1)),
        "multiplier": np.full((32, 1, 3, 3), 127, np.int8),
        "narrow": weights(32, 1, 3, 3),
        "odd_small": weights(16, 5, 3, 3),
        "odd": peaks((16, 5, 3, 3), (5, 2, 0, 0)),
        "rows_paired": peaks((16, 16), (2, 5), (3, 5)),
        **{"pads": np.array([0, 0, 1, 1] * 2), "rows": np.array([1, 3]), "yes": np.True_},
    }


CONSTANTS = make_constants()
WEIGHTS = {
    "W": "DQ<axis=0>(w,ws,wz)",
    "M": "DQ<axis=1>(m,ws,wz)",
    "MT": "DQ<axis=0>(m,ws,wz)",
    "K": "DQ(i5,s,i)",
    "B": "DQ<axis=0>(bi,bs)",
}


def save(folder, body, shape=IMAGE, opset=21):
    """From x to y, and to z if there is one. `b = pair(a,s,u)` is a Q and a DQ, and WEIGHTS are defined if used."""
    body = "".join(f"{name} = {node} " for name, node in WEIGHTS.items() if re.search(rf"\b{name}\b", body)) + body
    body = re.sub(r"(\w+) = pair\((\w+),([\w,]+)\)", r"\1_q = Q(\2,\3) \1 = DQ(\1_q,\3)", body)
    body = re.sub(r"\bDQ\b", "DequantizeLinear", re.sub(r"\bQ\b", "QuantizeLinear", body))
    outputs = "float y, float z" if re.search(r"\bz =", body) else "float y"
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "com.microsoft" : 1]>'
    model = onnx.parser.parse_model(f"{header} g (float{shape} x) => ({outputs}) {{ {body} }}")
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    used = [name for name in CONSTANTS if re.search(rf"[(,]{name}[,)]", body)]
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(CONSTANTS[name]), name) for name in used)
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def audit(path, target):
    return report("inspect", path, "--target", target)


def with_fault(result, fault):
    return [finding for finding in result["findings"] if finding["fault"] == fault]
