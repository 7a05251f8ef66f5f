"""Folders of generative models, judged step by step in ONNX Runtime."""

import html
import json

import numpy as np
import onnx
import pytest
from harness import build, call, ops_in, ort_session, report
from toy_folders import (
    END,
    WORDS,
    decoders,
    divergence,
    encoder,
    language_model,
    predictions,
    run,
    save_folder,
    sentences,
)

TEXTS = np.random.default_rng(5).integers(END + 1, WORDS, (8, 24))
STEPS = {"merged": ["decoder_model_merged.onnx"] * 2, "apart": ["decoder_model.onnx", "decoder_with_past_model.onnx"]}


@pytest.fixture
def text(tmp_path):
    (tmp_path / "text.txt").write_text("\n".join(sentences(200)))
    return tmp_path / "text.txt"


@pytest.fixture
def writer(tmp_path):
    return save_folder(tmp_path / "writer", {"model.onnx": language_model()})


@pytest.fixture
def translator(tmp_path):
    return save_folder(tmp_path / "translator", {"encoder_model.onnx": encoder()} | decoders())


def text_divergence(source, result):
    return divergence(
        *(predictions(folder / "model.onnx", folder / "model.onnx", TEXTS) for folder in (source, result))
    )


def translation_divergence(source, result, steps):
    def of(folder):
        states = run(ort_session(folder / "encoder_model.onnx"), {"input_ids": TEXTS, "attention_mask": TEXTS * 0 + 1})
        return predictions(
            *(folder / name for name in steps), TEXTS, {"encoder_hidden_states": states["last_hidden_state"]}
        )

    return divergence(of(source), of(result))


def large_integers(path):
    graphs = [onnx.load(path).graph]
    graphs += [attribute.g for node in graphs[0].node for attribute in node.attribute]
    tensors = [tensor for graph in graphs for tensor in graph.initializer]
    return [each.raw_data for each in tensors if each.data_type == onnx.TensorProto.INT8 and len(each.dims) == 2]


@pytest.mark.parametrize("has_data", [True, False])
def test_a_language_model_is_calibrated_on_text_or_on_its_own(writer, text, tmp_path, has_data):
    report(writer, "-o", tmp_path / "rough", "--effort", "fast")
    result = report(writer, "-o", tmp_path / "out", *["--data", text] * has_data)
    measured = text_divergence(writer, tmp_path / "out")
    assert measured < text_divergence(writer, tmp_path / "rough") / 10
    assert result["wrote_own_text"] != has_data
    assert result["task"]["generation"]["divergence"] == pytest.approx(measured, rel=0.6)  # on other texts
    assert [output["name"] for output in result["graphs"][0]["outputs"]] == ["logits"]
    assert result["graphs"][0]["integer_share"] > 0.4  # attention and rotations have the rest
    assert (tmp_path / "out/model.onnx").stat().st_size < 0.23 * (writer / "model.onnx").stat().st_size  # one table


def test_the_models_own_text_is_the_same_on_every_run(writer, tmp_path):
    for threads in (1, 2):
        report(writer, "-o", tmp_path / str(threads), "--threads", threads)
    assert (tmp_path / "1/model.onnx").read_bytes() == (tmp_path / "2/model.onnx").read_bytes()


def test_a_decoder_without_a_cache_is_known_by_its_configuration(tmp_path, text):
    folder = save_folder(
        tmp_path / "source", {"model.onnx": language_model(False)}, config={"architectures": ["ToyForCausalLM"]}
    )
    assert report(folder, "-o", tmp_path / "out", "--data", text)["task"]["generation"]["divergence"] < 0.01
    found = report("compare", folder, folder, "--data", text, "--samples", 1, "--layer-samples", 0)
    cached = save_folder(tmp_path / "cached", {"model.onnx": language_model()})
    other = report("compare", cached, cached, "--data", text, "--samples", 1, "--layer-samples", 0)
    assert (
        found["candidates"][0]["task"]["generation"]["texts"] == other["candidates"][0]["task"]["generation"]["texts"]
    )


def test_rotations_keep_rows_apart_and_are_stored_in_a_plan(tmp_path):
    writer = save_folder(tmp_path / "writer", {"model.onnx": language_model(peaked=True)})
    tokens = np.random.default_rng(1).integers(END + 1, WORDS, (24, 1, 128))
    np.savez(tmp_path / "data.npz", input_ids=tokens, attention_mask=tokens * 0 + 1)
    model, out, plan = writer / "model.onnx", tmp_path / "out.onnx", tmp_path / "plan.json"
    report(
        model, "--data", tmp_path / "data.npz", "-o", out, "--save-plan", plan, "--min-sqnr", 30, "--mode", "dynamic"
    )
    stored = json.loads(plan.read_text())
    assert set(stored["rotations"].values()) == {64}
    report(model, "--plan", plan, "-o", tmp_path / "again.onnx")
    assert (tmp_path / "again.onnx").read_bytes() == out.read_bytes()
    assert divergence(predictions(out, out, TEXTS)[:1], predictions(out, out, TEXTS[:1])) < 1e-5

    found = report("compare", model, out, "--data", tmp_path / "data.npz", "--samples", 2)["candidates"][0]
    assert found["warnings"] == []
    assert {layer["op"] for layer in found["layers"] if layer["damage_percent"] > 1} == {"MatMul", "Gather"}
    assert min(layer["weight_sqnr_db"] for layer in found["layers"] if layer["name"] in stored["rotations"]) > 25

    plan.write_text(json.dumps(stored | {"rotations": dict.fromkeys(stored["rotations"], 48)}))
    assert "cannot be rotated in blocks of 48" in call(model, "--plan", plan, "-o", out).stderr


def test_shape_arithmetic_shrinks_although_inputs_share_a_symbol_that_lies(tmp_path, text):
    model = language_model()
    for value in model.graph.input[2:]:
        value.type.tensor_type.shape.dim[2].dim_param = "length"
    source = save_folder(tmp_path / "source", {"model.onnx": model})
    report(source, "-o", tmp_path / "out", "--data", text)
    assert ops_in(tmp_path / "out/model.onnx")["Unsqueeze"] <= 2 < ops_in(source / "model.onnx")["Unsqueeze"]
    assert text_divergence(source, tmp_path / "out") < 0.01


def test_a_decoders_graphs_and_branches_share_one_set_of_integers(translator, text, tmp_path):
    result = report(translator, "--data", text, "-o", tmp_path / "out", "--samples", 48)
    assert {graph["path"] for graph in result["graphs"] if graph["shares_weights"]} == {
        STEPS["merged"][0],
        STEPS["apart"][1],
    }
    first, later, merged = (large_integers(tmp_path / "out" / name) for name in [*STEPS["apart"], STEPS["merged"][0]])
    assert sorted(merged) == sorted(first)
    assert set(later) < set(first)
    measured = [translation_divergence(translator, tmp_path / "out", steps) for steps in STEPS.values()]
    assert measured[0] == pytest.approx(measured[1], rel=0.1)
    assert measured[0] < 0.01
    assert result["task"]["generation"]["divergence"] == pytest.approx(measured[0], rel=0.5)


@pytest.mark.parametrize("steps", STEPS)
def test_steps_with_a_past_get_real_data_where_they_need_ranges(tmp_path, text, steps):
    graphs = {name: model for name, model in decoders().items() if name in STEPS[steps]}
    source = save_folder(tmp_path / "source", {"encoder_model.onnx": encoder()} | graphs)
    result = report(source, "--data", text, "-o", tmp_path / "out", "--samples", 24, "--symmetric")
    reasons = {node["reason"] for graph in result["graphs"] for node in graph["float_nodes"]}
    assert "no sample reached it" not in reasons
    assert all(graph["samples"] >= 24 for graph in result["graphs"])
    assert translation_divergence(source, tmp_path / "out", STEPS[steps]) < 0.1


def test_a_rule_applies_to_the_graphs_that_have_its_node(translator, tmp_path):
    head = report(translator, "-o", tmp_path / "out", "--exclude", "logits")["graphs"]
    assert [graph["path"] for graph in head if "logits" in {node["name"] for node in graph["float_nodes"]}] == STEPS[
        "apart"
    ]
    assert "picks no node in any graph" in call(translator, "-o", tmp_path / "out", "--exclude", "logit").stderr


def test_compare_shows_the_texts_that_onnx_runtime_generates(writer, text, tmp_path):
    config = json.loads((writer / "tokenizer.json").read_text())
    config["model"]["vocab"] = {
        (f"<i>{name}" if token % 2 and token > END else name): token for name, token in config["model"]["vocab"].items()
    }
    (writer / "tokenizer.json").write_text(json.dumps(config))
    names = list(config["model"]["vocab"])
    text.write_text(" ".join(names[token] for token in TEXTS[0]))
    report(writer, "-o", tmp_path / "out", "--effort", "fast")
    page = tmp_path / "page.html"
    done = call("compare", writer, tmp_path / "out", "--data", text, "--html", page, "--json", "--min-agreement", 100)
    found = json.loads(done.stdout)["candidates"][0]
    error, tokens = found["task"]["generation"], TEXTS[:1, :12]
    while tokens.shape[1] < 12 + 32 and tokens[0, -1] != END:
        tokens = np.hstack(
            [tokens, predictions(writer / "model.onnx", writer / "model.onnx", tokens)[:, -1:].argmax(-1)]
        )
    assert error["texts"][0]["prompt"].split() == [names[token] for token in tokens[0, :12]]
    assert error["texts"][0]["reference"].split() == [names[token] for token in tokens[0, 12:]]
    both = [
        predictions(folder / "model.onnx", folder / "model.onnx", TEXTS[:1]) for folder in (writer, tmp_path / "out")
    ]
    assert error["divergence"] == pytest.approx(divergence(*both), rel=0.1)
    assert error["tokens"] == 24
    assert done.returncode == (0 if error["equal_tokens"] == 100 else 3)
    assert [output["name"] for output in found["graphs"][0]["outputs"]] == ["logits"]
    assert error["texts"][0]["prompt"] in html.unescape(page.read_text())
    assert "<i>w" in error["texts"][0]["prompt"] + error["texts"][0]["reference"]
    assert "<i>w" not in page.read_text()


def test_bench_times_a_prompt_and_the_steps_after_it(writer, translator, text):
    speed = report("bench", writer, "--prompt-tokens", 40, "--seconds", 0, "--threads", 1)
    assert (speed["prompt_tokens"], speed["runs"], speed["threads"], "encoder_ms" in speed) == (40, 2, 1, False)
    assert speed["prompt_tokens_per_second"] == pytest.approx(40_000 / speed["prompt_ms"])
    assert speed["step_tokens_per_second"] == pytest.approx(1000 / speed["step_ms"])
    shown = call("bench", translator, "--data", text, "--seconds", 0).stdout
    assert [line.partition(":")[0] for line in shown.splitlines()[:3]] == ["Encoder", "First step", "Steps"]


def test_bench_names_what_does_not_suit_a_folder(writer, translator, text, tmp_path):
    embedder = save_folder(tmp_path / "embedder", {"model.onnx": encoder()})
    for words, cause in [
        ([translator], "needs data"),
        ([translator, "--data", text, "--prompt-tokens", 5], "prompt-tokens"),
        ([writer, "--data", text], "takes no data"),
        ([writer, "--prompt-tokens", 0], "prompt-tokens"),
        ([writer, "--profile"], "--profile"),
        ([embedder], "no generator"),
        ([writer / "model.onnx"], "--data"),
    ]:
        done = call("bench", *words)
        assert (done.returncode, cause in done.stderr) == (2, True), done.stderr


def test_a_cache_that_grows_in_place_gives_what_onnx_runtimes_steps_do(tmp_path):
    graph = """g (int64[B,N] input_ids, int64[B,T] attention_mask, float[B,2,P,32] "past_key_values.0.key",
        float[B,2,P,32] "past_key_values.0.value", float[1024,256] table, float[128,1024] head)
      => (float[B,N,1024] logits, float[B,2,T,32] "present.0.key", float[B,2,T,32] "present.0.value")
      <int64[1] one = {1}> {
      lengths = ReduceSum <keepdims = 0> (attention_mask, one)  places = Sub(lengths, one)
      last = Cast <to = 6> (places)
      length = Shape <start = 1> (attention_mask)  total = Cast <to = 6> (length)  x = Gather(table, input_ids)
      a, "present.0.key", "present.0.value" = com.microsoft.GroupQueryAttention <num_heads = 4, kv_num_heads = 2>
        (x, "", "", "past_key_values.0.key", "past_key_values.0.value", last, total)
      logits = MatMul(a, head) }"""
    random = np.random.default_rng(0)
    table, head = (random.normal(size=shape).astype(np.float32) for shape in [(1024, 256), (128, 1024)])
    source, other = (
        save_folder(tmp_path / name, {"model.onnx": build(graph, constants={"table": table, "head": head * factor})})
        for name, factor in [("source", 1), ("other", np.float32(0.8))]
    )
    tokens = random.integers(0, WORDS, (3, 67))  # whose last steps pass the end of the cache's first room
    np.savez(tmp_path / "tokens.npz", input_ids=tokens[:, None], attention_mask=np.ones_like(tokens)[:, None])

    def at_once(folder):
        empty = {f"past_key_values.0.{kind}": np.zeros((3, 2, 0, 32), np.float32) for kind in ("key", "value")}
        feed = empty | {"input_ids": tokens, "attention_mask": np.ones_like(tokens)}
        logits = run(ort_session(folder / "model.onnx"), feed)["logits"].astype(float)
        return logits - np.log(np.exp(logits).sum(-1, keepdims=True))

    found = report("compare", source, other, "--data", tmp_path / "tokens.npz", "--layer-samples", 0)
    stated = found["candidates"][0]["task"]["generation"]["divergence"]
    assert stated == pytest.approx(divergence(at_once(source), at_once(other)), rel=1e-4)
