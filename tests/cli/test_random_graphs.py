"""Seeded random CNNs: whatever their wiring, every format must load, agree, and stay close to the float model."""

import os

import numpy as np
import pytest
from harness import FLOAT_PRODUCTS, FORMATS, Job, build, ops_in_ort, run_ort, sqnr_db

CHANNELS, SIZE = 4, 6


def random_graph(random, axes):
    """Every value has the same shape, so any of them can feed any node."""

    def each(value, times=1):
        return ",".join([str(value)] * axes * times)

    window = f"kernel_shape = [{each(3)}], pads = [{each(1, 2)}]"
    products = [
        f"@ = Conv <{window}> (A, w, b)",
        "@ = Conv(A, point)",
        f"@ = Conv <group = {CHANNELS}, {window}> (A, depthwise, b)",
        f"@p = Pad(A, pads)  @ = Conv <dilations = [{each(2)}]> (@p, w)",
        "@c = Conv(A, point)  @ = BatchNormalization(@c, b, b, b, variance)",
        f"@ = ConvTranspose <{window}> (A, w, b)",
        "@ = MatMul(A, square)",
        "@m = MatMul(A, square)  @ = Add(@m, row)",
        "@j = Concat <axis = 1> (A, B)  @ = Conv(@j, wide, b)",
    ]
    others = [
        *(f"@ = {op}(A)" for op in ("Relu", "Relu", "Sigmoid", "LeakyRelu", "HardSwish", "Tanh", "Identity", "Abs")),
        *(f"@ = {op}(A, B)" for op in ("Add", "Add", "Mul", "Max")),
        "@ = Clip(A, zero, two)",
        "@ = Add(A, row)",
        "@ = Mul(two, A)",
        f"@ = MaxPool <{window}> (A)",
        f"@ = AveragePool <{window}> (A)",
        "@g = GlobalAveragePool(A)  @s = Sigmoid(@g)  @ = Mul(B, @s)",
        "@s = Shape(B)  @f = Flatten(A)  @ = Reshape(@f, @s)",
        "@l, @r = Split <axis = 1> (A)  @ = Concat <axis = 1> (@r, @l)",
        "@ = InstanceNormalization(A, b, b)",
    ]
    values, nodes = ["x"], []
    for index in range(10):
        template = random.choice(products if index % 3 == 1 else products[:2] + others)
        recent, earlier = random.choice(values[-2:]), random.choice(values)
        values.append(f"v{index}_")
        nodes.append(template.replace("(A", f"({recent}").replace(" A)", f" {recent})").replace("@", values[-1]))
        nodes[-1] = (
            nodes[-1].replace("(B,", f"({earlier},").replace("(B)", f"({earlier})").replace(" B)", f" {earlier})")
        )

    image = f"float[{random.choice(['N', '1'])},{CHANNELS},{each(SIZE)}]"
    weights = {
        "w": f"4,4,{each(3)}",
        "point": f"4,4,{each(1)}",
        "depthwise": f"4,1,{each(3)}",
        "wide": f"4,8,{each(1)}",
        "b": 4,
        "square": f"{SIZE},{SIZE}",
        "row": SIZE,
    }
    inputs = ", ".join(f"float[{shape}] {name}" for name, shape in weights.items())
    outputs = ", ".join(f"{image} {name}" for name in sorted({values[-1], random.choice(values[1:])}))
    constants = f"""<float zero = {{0}}, float two = {{2}}, float[4] variance = {{1, 2, 0.5, 1}},
        int64[{2 * axes + 4}] pads = {{0,0,{each(2)},0,0,{each(2)}}}>"""
    return build(f"g ({image} x, {inputs}) => ({outputs}) {constants} {{ {' '.join(nodes)} }}", weights, opset=17)


@pytest.mark.parametrize("seed", range(int(os.environ.get("QFUSE_RANDOM_GRAPHS", "60"))))
def test_random_graph(tmp_path, seed):
    job = Job(tmp_path, random_graph(np.random.default_rng(seed), axes=[2, 2, 1, 3][seed % 4]))
    expected = run_ort(job.model, job.samples, optimize=False)
    assert sqnr_db(expected, job.run(job.model)) > 80
    paths = [job.quantize("--format", form, name=f"{form}.onnx") for form in FORMATS]
    measured = min(output["sqnr_db"] for output in job.report["outputs"])
    assert measured > 10
    assert not set(ops_in_ort(paths[0])) & set(FLOAT_PRODUCTS)
    for path in paths:
        for found in (job.run(path), run_ort(path, job.samples)):
            # The report has the worse of the held-out samples and the others, and this is all of them together.
            assert -1.5 < min(sqnr_db(expected, found), 80) - min(measured, 80) < 6
