"""Each rule of `inspect --target`, on a graph that breaks it and on one that does not."""

import pytest
from audit_graphs import ANY_TOKENS, IMAGE, MATRIX, audit, save
from harness import call

IN, OUT, SIGNED = "d = pair(x,s,u) ", " y = pair(c,s2,u)", "d = pair(x,s,i) "
INTEGERS = "a = Q(x,s,u) {} y = DQ(b,s2,u)"
BRANCHES = "<then_branch = a () => (float p) { p = Neg(x) }, else_branch = b () => (float r) { r = Abs(x) }>"


def rule(graph, bad, good, fault, words, shape=IMAGE):
    """The graph has a {} for `bad` or `good`."""
    return pytest.param(graph.replace("{}", bad), graph.replace("{}", good), fault, words, shape, id=f"{words}: {bad}")


CONV_OF = IN + "v = DQ<axis=0>({},ws,wz) c = Conv(d,v)" + OUT
RULES = {
    "onnxruntime": [
        rule(CONV_OF, "paired", "unpaired", "saturates", "pairs"),
        rule(CONV_OF, "rgb_across_taps", "rgb_within", "saturates", "pairs", "[1,3,6,6]"),
        rule(IN + "v = DQ(rows_paired,s) y = Gemm{}(d,v)", "<transB=0>", "<transB=1>", "saturates", "pairs", MATRIX),
        rule(INTEGERS.format("b = QLinearMatMul(a,s,u,{},s,i,s2,u)"), "rows_paired", "m", "saturates", "pairs", MATRIX),
        rule(IN + "v = DQ({},s) c = Conv<group=16>(d,v)" + OUT, "multiplier", "depthwise", "saturates", "pairs"),
    ],
    "openvino": [
        rule(CONV_OF, "paired", "unpaired", "saturates", "pairs"),
        rule(CONV_OF, "rgb_within_pair", "rgb_across_taps", "saturates", "pairs", "[1,3,6,6]"),
        rule(CONV_OF, "odd", "odd_small", "saturates", "odd number", "[1,5,6,6]"),
        rule("d = pair(x,s,{}) y = Conv(d,W)", "u16", "u", "in_float", "uint16"),
        rule("d = pair(x,ws,ucs) v = DQ({},s) y = Conv<group=16>(d,v)", "narrow", "depthwise", "in_float", "several"),
        rule(IN + "v = DQ(w,s,{}) y = Conv(d,v)", "i5", "i", "in_float", "zero point"),
        rule(IN + "v = DQ({},s) y = MatMul(d,v)", "mu", "m", "in_float", "uint8", MATRIX),
        rule(IN + "y = MatMul(d,{})", "MT", "M", "in_float", "output channels", MATRIX),
        rule("d = pair(x,s,{}) v = DQ(w,s) y = ConvTranspose(d,v)", "u128", "u0", "in_float", "zero point"),
        rule("d = pair(x,s,{}) t = Transpose(x) e = pair(t,s,i) y = MatMul(d,e)", "u", "u0", "in_float", "two", MATRIX),
        rule("d = pair(x,s,u0) e = {}(d) y = Conv(e,W)", "Sigmoid", "Relu", "in_float", "input"),
        rule(INTEGERS.format("b = QLinearConv(a,s,u,w,{},s2,u)"), "ws,wz", "s,i", "refused", "each channel"),
        rule(
            INTEGERS.format("b = com.microsoft.{}(a,s,u,s2,u)"),
            "QLinearGlobalAveragePool",
            "QLinearSigmoid",
            "refused",
            "op",
        ),
        rule(
            "a = Q(x,s,u) {}",
            "b = MatMulInteger(a,m,u) y = Cast<to=1>(b)",
            "y = DQ(a,s,u)",
            "in_float",
            "dynamic",
            MATRIX,
        ),
    ],
    "tensorrt": [
        rule("y = pair(x,s,{})", "u128", "i", "refused", "uint8"),
        rule("y = pair(x,s,{})", "i5", "i", "refused", "zero point"),
        rule("a = ReduceMax<keepdims=0>(x) y = pair(x,{},i)", "a", "s", "refused", "positive"),
        rule("y = pair(x,{})", "ws,wz", "s,i", "refused", "single scale"),
        rule(SIGNED + "y = Conv(d,W,{})", "B", "bf", "refused", "bias"),
        rule(SIGNED + "v = DQ{}(m,ws,wz) y = MatMul(d,v)", "", "<axis=1>", "refused", "axis", MATRIX),
        rule(SIGNED + "y = MatMul(d,{})", "MT", "M", "refused", "output channels", MATRIX),
        rule(SIGNED + "v = DQ({},s) y = MatMul(d,v)", "m4", "m", "in_float", "int4", MATRIX),
        rule(SIGNED + "v = pair(wf,s,i) y = Conv({},v)", "x", "d", "in_float", "input"),
        rule(SIGNED + "c = Conv<pads=[1,1,1,1]>(d,W) y = Add(c,{})", "x", "d", "in_float", "skip input"),
        rule("{}", "a = Q(x,s,i) b = Flatten(a) y = DQ(b,s,i)", "y = Gather(MT,rows)", "refused", "int8 values"),
        rule(
            "a = Q(x,s,i) {}", "b = QLinearConv(a,s,i,w,s,i,s,i) y = DQ(b,s,i)", "y = DQ(a,s,i)", "refused", "qoperator"
        ),
        rule("{}", "a, y, b = DynamicQuantizeLinear(x)", "y = Neg(x)", "refused", "dynamic"),
        rule("y = {}(x)", "Det", "Erf", "refused", "this op"),
        rule("y = MaxPool<kernel_shape=[2,2],dilations={}>(x)", "[2,2]", "[1,1]", "refused", "dilations"),
    ],
    "qnn": [
        rule("y = pair(x,s,{})", "i", "u16", "refused", "int8"),
        rule("y = pair(x,{})", "ws,ucs", "s,u", "refused", "single"),
        rule(IN + "c = Conv(d,W,B) {}", "y = Identity(c)", OUT, "in_float", "Q"),
        rule(IN + "c = Add(d,{})" + OUT, "six", "d", "in_float", "DQ"),
        rule(IN + "c = {}" + OUT, "Erf(d)", "Clip(d,zero,six)", "in_float", "CPU"),
        rule(IN + "a = Conv(d,W) c = Relu(a) y = pair(c,s,{})", "u", "u0", "in_float", "Q"),
        rule(IN + "{} c = Neg(e) y = pair(c,s,u16)", "e = Identity(d)", "e = pair(d,s,u16)", "in_float", "type"),
        rule(IN + "c = Flatten(d) y = pair(c,{},u)", "s2", "s", "refused", "equal"),
        rule(IN + "c = ReduceMax(d) y = pair(c,{},u)", "s2", "s", "refused", "equal"),
        rule("d = pair(x,s,u16) c = Sigmoid(d) y = pair(c,{},u16)", "s", "s16", "refused", "1/65536"),
        rule(IN + "c = Gemm(d,{})" + OUT, "MT", "M", "refused", "output channels", MATRIX),
        rule(IN + "b = DQ<axis=0>({},bs) c = Conv(d,W,b)" + OUT, "b8", "bi", "refused", "int32"),
        rule(IN + "b = DQ<axis=0>(bi,{}) c = Gemm(d,M,b)" + OUT, "ws", "bs", "refused", "bias's scale", MATRIX),
        rule(INTEGERS, "b = QLinearConv(a,s,u,w,s,i,s2,u)", "b = Identity(a)", "refused", "qoperator"),
        rule("{}", "t = ReduceMax(x) k = Cast<to=9>(t) y = If(k) " + BRANCHES, "y = pair(x,s,u)", "refused", "control"),
    ],
}


@pytest.mark.parametrize(
    ("target", "bad", "good", "fault", "words", "shape"),
    [pytest.param(target, *row.values, id=f"{target} {row.id}") for target, rows in RULES.items() for row in rows],
)
def test_rule(tmp_path, target, bad, good, fault, words, shape):
    findings = audit(save(tmp_path, bad, shape), target)["findings"]
    assert any(finding["fault"] == fault and words in finding["reason"] for finding in findings), findings
    assert audit(save(tmp_path, good, shape), target)["findings"] == []


def test_a_dynamic_shape_is_refused_by_qnn_alone(tmp_path):
    path = save(tmp_path, "y = pair(x,s,u)", ANY_TOKENS)
    [finding] = audit(path, "qnn")["findings"]
    assert (finding["fault"], finding["op"], finding["name"]) == ("refused", "input", "x")
    assert "--input-shape" in finding["cure"]
    assert audit(path, "onnxruntime")["findings"] == []


def test_a_merged_product_keeps_its_name_and_op(tmp_path):
    result = audit(save(tmp_path, IN + "c = MatMul(d,M) y = Add(c,bf)", MATRIX), "onnxruntime")
    assert (result["target"], result["products"], result["float_products"]) == ("onnxruntime", 1, 1)
    [finding] = result["findings"]
    assert (finding["name"], finding["op"]) == ("c", "MatMul")
    assert finding["cure"] == "quantize-model convert FILE --target onnxruntime -o OUT"


def test_the_text_groups_equal_findings(tmp_path):
    chain = " ".join(f"c{i + 1} = Conv<pads=[1,1,1,1]>(c{i},wf)" for i in range(40))
    done = call("inspect", save(tmp_path, f"c0 = Neg(x) {chain} y = Neg(c40)"), "--target", "onnxruntime")
    assert done.returncode == 0
    assert "40 of 40 layers in float" in done.stdout
    assert 'Conv "c1" and 39 more' in done.stdout
    assert len(done.stdout.splitlines()) < 10


def test_bad_input(tmp_path):
    path = save(tmp_path, "y = com.microsoft.DQ(x)")
    for target, words in [("tensorrt", '"y"'), ("tensort", "tensorrt")]:
        done = call("inspect", path, "--target", target)
        assert done.returncode == 2
        assert words in done.stderr


@pytest.mark.parametrize("params", ["ws,wz", "ws,ucs"])
def test_converting_is_not_offered_for_an_activation_with_several_scales(tmp_path, params):
    path = save(tmp_path, f"d = pair(x,{params}) c = Conv(d,W,bf)" + OUT)
    [finding] = audit(path, "onnxruntime")["findings"]
    assert "several scales" in finding["reason"]
    assert "--data" in finding["cure"]
