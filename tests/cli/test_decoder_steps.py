"""The executor's steps for decoders with a cache, judged by ONNX Runtime without its own rewrites."""

import numpy as np
import onnxruntime as ort
import pytest
from harness import Job, build, ort_session, sqnr_db
from plugin import needs_plugin, plugged, steps_of
from test_fused_attention import DECODER, normal
from test_quantized_ops import MICROSOFT, Graph, integers, reals
from test_transformer_steps import check


def rotated(name, source, heads):
    return f"""
      {name}_shape = Concat <axis = 0> (batch, length, heads_{heads}, size)
      {name}_cut = Reshape({source}, {name}_shape)
      {name}_heads = Transpose <perm = [0,2,1,3]> ({name}_cut)  {name}_dims = Shape({name}_heads)
      {name}_size = Gather({name}_dims, three)  {name}_half = Div({name}_size, two)
      {name}_middle = Unsqueeze({name}_half, at0)  {name}_a = Slice({name}_heads, at0, {name}_middle, at3)
      {name}_b = Slice({name}_heads, {name}_middle, all, at3)  {name}_c = Neg({name}_b)
      {name}_turned = Concat <axis = -1> ({name}_c, {name}_a)  {name}_d = Mul({name}_heads, cos)
      {name}_e = Mul({name}_turned, sin)  {name} = Add({name}_d, {name}_e)"""


def repeated(name, cache):
    sizes = " ".join(
        f"{name}_{axis} = Gather({name}_dims, {axis})  {name}_{axis}s = Unsqueeze({name}_{axis}, at0)"
        for axis in ("zero", "one", "two", "three")
    )
    return f"""
      {name}_dims = Shape({cache})  {sizes}  {name}_wide = Unsqueeze({cache}, at2)
      {name}_asked = Concat <axis = 0> ({name}_zeros, {name}_ones, at3, {name}_twos, {name}_threes)
      {name}_flat = Reshape({name}_asked, last)  {name}_rank = Shape({name}_flat)
      {name}_units = ConstantOfShape <value = int64[1] {{1}}> ({name}_rank)  {name}_free = Mul({name}_units, minus)
      {name}_is_free = Equal({name}_flat, {name}_free)  {name}_to = Where({name}_is_free, {name}_units, {name}_flat)
      {name}_many = Expand({name}_wide, {name}_to)  {name}_count = Mul({name}_one, three)
      {name}_counts = Unsqueeze({name}_count, at0)
      {name}_shape = Concat <axis = 0> ({name}_zeros, {name}_counts, {name}_twos, {name}_threes)
      {name} = Reshape({name}_many, {name}_shape)"""


# As PyTorch exports a layer of Llama: six heads of 24, which share two heads of keys and values.
LLAMA = f"""g (float[B,N,144] q, float[B,N,48] k, float[B,N,48] v, float[1,1,N,24] cos, float[1,1,N,24] sin,
    bool[B,1,N,T] seen, float[B,2,P,24] keys, float[B,2,P,24] values)
  => (float[B,N,6,24] y, float[B,2,T,24] new_keys, float[B,2,T,24] new_values)
  <int64 zero = {{0}}, int64 one = {{1}}, int64 two = {{2}}, int64 three = {{3}}, int64 minus = {{-1}},
   int64[1] at0 = {{0}}, int64[1] at1 = {{1}}, int64[1] at2 = {{2}}, int64[1] at3 = {{3}}, int64[1] last = {{-1}},
   int64[1] all = {{9223372036854775807}}, int64[1] heads_6 = {{6}}, int64[1] heads_2 = {{2}}, int64[1] size = {{24}},
   float root = {{0.45}}, float[1] nought = {{0}}, float[1] hidden = {{-3.4e38}}> {{
  dims = Shape(q)  batch = Gather(dims, at0)  length = Gather(dims, at1)
  {rotated("queries", "q", 6)}  {rotated("fresh", "k", 2)}
  v_cut = Reshape(v, fresh_shape)  v_heads = Transpose <perm = [0,2,1,3]> (v_cut)
  new_keys = Concat <axis = -2> (keys, fresh)  new_values = Concat <axis = -2> (values, v_heads)
  {repeated("all_keys", "new_keys")}  {repeated("all_values", "new_values")}
  part = Slice(seen, at0, all_keys_twos, at3)  mask = Where(part, nought, hidden)
  columns = Transpose <perm = [0,1,3,2]> (all_keys)  left = Mul(queries, root)  right = Mul(columns, root)
  scores = MatMul(left, right)  masked = Add(scores, mask)  weights = Softmax(masked)
  mixed = MatMul(weights, all_values)  y = Transpose <perm = [0,2,1,3]> (mixed) }}"""


def llama_inputs(batch, length, past, pattern):
    age = np.arange(past, past + length)[:, None] - np.arange(past + length)
    seen = np.broadcast_to((age >= 0) & (age < (20 if pattern == "window" else 1000)), (batch, 1, *age.shape)).copy()
    if pattern == "padded":  # on the left, so that the first queries of a prompt see nothing
        seen[0, ..., :3] = False
    if pattern == "holes":
        seen[..., 1::7] = False
    tokens = {name: normal(batch, length, width, seed=ord(name)) for name, width in [("q", 144), ("k", 48), ("v", 48)]}
    angles = normal(1, 1, length, 24)
    caches = {"keys": normal(batch, 2, past, 24), "values": normal(batch, 2, past, 24, seed=1)}
    return tokens | caches | {"cos": np.cos(angles), "sin": np.sin(angles), "seen": seen}


@pytest.mark.parametrize("pattern", ["causal", "window", "padded", "holes"])
@pytest.mark.parametrize(("batch", "length", "past"), [(1, 131, 0), (2, 1, 150), (1, 1, 128), (2, 4, 62), (2, 19, 70)])
def test_a_layer_of_llama_is_one_attention_that_appends(tmp_path, batch, length, past, pattern):
    inputs = llama_inputs(batch, length, past, pattern)
    job = Job(tmp_path, build(LLAMA), {name: array[None] for name, array in inputs.items()})
    check(job)
    steps = [op for op in job.executed_ops(job.model) if op not in ("Sizes", "Reshape")]
    assert steps == ["RotateHalves", "RotateHalves", "Where", "Slice", "Attention"]


def test_heads_that_are_tiled_are_not_taken_for_repeated_ones(tmp_path):
    tiled = LLAMA.replace("_wide = Unsqueeze(new_keys, at2)", "_wide = Unsqueeze(new_keys, at1)")
    tiled = tiled.replace("(all_keys_zeros, all_keys_ones, at3,", "(all_keys_zeros, at3, all_keys_ones,")
    job = Job(tmp_path, build(tiled), {name: array[None] for name, array in llama_inputs(1, 2, 9, "causal").items()})
    check(job)
    assert "Expand" in job.executed_ops(job.model)


@pytest.mark.parametrize("rows", [1, 9])
def test_products_of_one_input_are_one_step(tmp_path, rows):
    graph = Graph(reals((rows, 300)))

    def product(columns, bits, used, block, source="x", depth=300):
        blocks = -(-depth // block)
        mask = (2**used - 1) * (17 if bits == 4 else 1)
        operands = integers((columns, blocks, block * bits // 8)) & mask, reals((columns, blocks), 0.001, 0.002)
        sizes = {"K": depth, "N": columns, "bits": bits, "block_size": block}
        return graph.add(MICROSOFT + "MatMulNBits", source, *operands, **sizes, accuracy_level=4)

    gate = graph.add("Concat", product(70, 4, 3, 32), product(10, 8, 5, 64), axis=-1)
    hidden = graph.add("Mul", graph.add("Mul", gate, graph.add("Sigmoid", gate)), product(80, 8, 7, 32))
    graph.add("Add", product(300, 4, 4, 16, hidden, 80), "x")
    check(graph.job(tmp_path, np.float32), "JoinedMatMulNBits Chain MatMulNBits", tolerance=1e-3)


def decoder_job(folder):
    weights = {name: normal(64, width, seed=len(name)) / 8 for name, width in [("qkv", 128), ("out", 64), ("head", 64)]}
    text = DECODER.replace("float[1,N,64] x,", "float[1,N,64] x, int32[1] total,")
    text = text.replace("total = Cast <to = 6> (both)", "")
    return Job(folder, build(text, ["gain"], 17, weights), {"x": normal(1, 1, 1, 64)})


@needs_plugin
@pytest.mark.parametrize("threads", [1, 2])
def test_a_cache_that_the_host_shares_grows_in_place(tmp_path, threads):
    model = decoder_job(tmp_path).model
    alone, ours = ort_session(model), plugged(model, threads, profile_in=tmp_path)
    caches = {name: np.full((1, 2, 200, 16), np.nan, np.float32) for name in ("keys", "values")}
    feed, total = {name: cache[:, :, :0] for name, cache in caches.items()}, 0
    for length in (126, 1, 1, 1, 20):
        total += length
        feed |= {"x": normal(1, length, 64, seed=total), "total": np.int32([total])}
        expected, feed["keys"], feed["values"] = alone.run(None, feed)
        binding = ours.io_binding()
        for name in ("x", "total"):
            binding.bind_cpu_input(name, feed[name])
        for name, cache in caches.items():
            shared = ort.OrtValue.ortvalue_from_numpy(cache)
            binding.bind_ortvalue_input(name, shared)
            binding.bind_ortvalue_output("new_" + name, shared)
        binding.bind_output("y")
        ours.run_with_iobinding(binding)
        assert sqnr_db({"y": expected}, {"y": binding.copy_outputs_to_cpu()[-1]}) > 100
        for name, cache in caches.items():
            np.testing.assert_allclose(cache[:, :, :total], feed[name], atol=1e-4)
            assert np.isnan(cache[:, :, total:]).all()  # never read, and never written
    assert set(steps_of(ours)) == {"qfuse"}


@needs_plugin
def test_a_result_waits_for_the_readers_of_the_input_whose_buffer_it_shares(tmp_path):
    graph = "g (float[70,70] x, float[70,70] w) => (float[70,70] y, float[70,70] z) { y = MatMul(x, w)  z = Sub(y, x) }"
    model = Job(tmp_path, build(graph, ["w"])).model
    x = normal(70, 70)
    expected, session = ort_session(model).run(None, {"x": x}), plugged(model)
    binding, shared = session.io_binding(), ort.OrtValue.ortvalue_from_numpy(x)
    binding.bind_ortvalue_input("x", shared)
    binding.bind_ortvalue_output("y", shared)
    binding.bind_output("z")
    session.run_with_iobinding(binding)
    np.testing.assert_allclose(binding.copy_outputs_to_cpu(), expected, atol=1e-4)
