"""Small transformers with seeded weights, in folders as Optimum lays them out, and a judge for them in ONNX Runtime."""

import json
import zlib

import numpy as np
import onnx
import onnx.parser
from harness import ort_session

WORDS, WIDTH, HEADS = 1024, 128, 4
SIZE = WIDTH // HEADS
START, END = 1, 2
OUTLIERS = [5, 77]


class Graph:
    """Collects nodes in ONNX's text syntax. A weight's values follow from its name, so graphs share them."""

    def __init__(self, prefix="", peaked=False):
        self.prefix, self.peaked, self.nodes, self.weights = prefix, peaked, [], {}

    def add(self, op, *inputs, name=None, **attributes):
        name = name or f"{self.prefix}t{len(self.nodes)}"
        listed = ", ".join(f"{key} = {value}" for key, value in attributes.items())
        self.nodes.append(f'"{name}" = {op} {f"<{listed}>" if listed else ""} ({", ".join(map(json.dumps, inputs))})')
        return name

    def constant(self, name, array):
        self.weights[name] = np.asarray(array)
        return name

    def integers(self, values):
        return self.constant("ints_" + str(values), np.int64(values))

    def normal(self, name, *shape, size=1.0):
        return np.float32(np.random.default_rng(zlib.crc32(name.encode())).normal(size=shape) * size)

    def norm(self, x, name):
        """Two channels are huge, and the weights after it hardly read them."""
        scale = np.sign(self.normal(name, WIDTH))  # or a tied head would only repeat its input
        scale[OUTLIERS] = 30
        return self.add("LayerNormalization", x, self.constant(name, scale))

    def linear(self, x, name, inputs=WIDTH, outputs=WIDTH):
        weight = self.normal(name, inputs, outputs, size=inputs**-0.5)
        weight[OUTLIERS] /= 30
        return self.add("MatMul", x, self.constant(name, weight))

    def table(self):
        rows = self.normal("table", WORDS, WIDTH, size=0.25)
        rows[:, OUTLIERS] /= 30
        return self.constant("table", rows)

    def sizes(self, x, *last):
        """As PyTorch's exporter writes x.shape[0], x.shape[1] and more."""
        shape = self.add("Shape", x)
        first = [self.add("Gather", shape, self.integers(axis)) for axis in (0, 1)]
        parts = [self.add("Unsqueeze", size, self.integers([0])) for size in first]
        return self.add("Concat", *parts, self.integers(list(last)), axis=0)

    def heads(self, x, name):
        cut = self.add("Reshape", self.linear(x, name), self.sizes(x, HEADS, SIZE))
        return self.add("Transpose", cut, perm=[0, 2, 1, 3])

    def attend(self, x, normed, name, keys, values, causal=False):
        scores = self.add("MatMul", self.heads(normed, name + "q"), self.add("Transpose", keys, perm=[0, 1, 3, 2]))
        scores = self.add("Mul", scores, self.constant("root", np.float32(SIZE**-0.5)))
        if causal:
            shape = self.add("Shape", scores, start=2)
            past = self.add("Sub", *(self.add("Gather", shape, self.integers(axis)) for axis in (1, 0)))
            low = self.add("Expand", self.constant("low", np.float32(-1e4)), shape)
            scores = self.add("Add", scores, self.add("Trilu", low, self.add("Add", past, self.integers(1))))
        mixed = self.add("Transpose", self.add("MatMul", self.add("Softmax", scores), values), perm=[0, 2, 1, 3])
        return self.add("Add", x, self.linear(self.add("Reshape", mixed, self.sizes(normed, WIDTH)), name + "o"))

    def feed_forward(self, x, name):
        hidden = self.add("Relu", self.linear(self.norm(x, name + "norm"), name + "up", outputs=4 * WIDTH))
        if self.peaked:  # each token has its own few large channels, which no scale by channel evens out
            hidden = self.add("Mul", hidden, self.add("Mul", hidden, hidden))
        return self.add("Add", x, self.linear(hidden, name + "down", inputs=4 * WIDTH))

    def text(self, name, inputs, outputs):
        return f"{name} ({', '.join(inputs)}) => ({', '.join(outputs)}) {{ {' '.join(self.nodes)} }}"

    def model(self, inputs, outputs):
        model = onnx.parser.parse_model('<ir_version: 8, opset_import: ["" : 17]>' + self.text("g", inputs, outputs))
        model.graph.initializer.extend(onnx.numpy_helper.from_array(a, name) for name, a in self.weights.items())
        onnx.checker.check_model(model, full_check=True)
        return model


def caches(word, parts, prefix=""):
    names = [f"{prefix}{word}.0{part}.{kind}" for part in parts for kind in ("key", "value")]
    return [f'float[batch, {HEADS}, {word}_{"encoder" in name}, {SIZE}] "{name}"' for name in names]


TOKENS, MASK = "int64[batch, length] input_ids", "int64[batch, total] attention_mask"
STATES = f"float[batch, frames, {WIDTH}] encoder_hidden_states"


def encoder(audio=False):
    graph = Graph()
    if audio:
        frames = graph.add("Transpose", "input_features", perm=[0, 2, 1])
        x = graph.linear(frames, "front", inputs=80)
    else:
        x = graph.add("Gather", graph.table(), "input_ids")
    normed = graph.norm(x, "e_norm")
    x = graph.attend(x, normed, "e_", graph.heads(normed, "e_k"), graph.heads(normed, "e_v"))
    ones = graph.constant("ones", np.ones(WIDTH, np.float32))
    graph.add("LayerNormalization", graph.feed_forward(x, "e_ff"), ones, name="last_hidden_state")
    inputs = ["float[batch, 80, 100] input_features"] if audio else [TOKENS, MASK]
    return graph.model(inputs, [f"float[batch, length, {WIDTH}] last_hidden_state"])


def decoder_nodes(graph, has_past, parts):
    """Returns the declarations of its outputs."""
    x = graph.add("Gather", graph.table(), "input_ids")
    for part in parts:
        normed = graph.norm(x, f"d{part}_norm")
        source = "encoder_hidden_states" if part == ".encoder" else normed
        presents = []
        for kind in ("key", "value"):
            past = [f"past_key_values.0{part}.{kind}"] if has_past else []
            new = [] if has_past and part == ".encoder" else [graph.heads(source, f"d{part}_{kind}")]
            presents.append(graph.add("Concat", *past, *new, axis=2, name=f"{graph.prefix}present.0{part}.{kind}"))
        x = graph.attend(x, normed, f"d{part}_", *presents, causal=part != ".encoder")
    last = graph.norm(graph.feed_forward(x, "d_ff"), "d_last")
    graph.add("MatMul", last, graph.constant("head", graph.weights["table"].T), name=graph.prefix + "logits")
    return [f"float[batch, length, {WORDS}] {graph.prefix}logits", *caches("present", parts, graph.prefix)]


def language_model(has_past=True, peaked=False):
    graph = Graph(peaked=peaked)
    outputs = decoder_nodes(graph, has_past, [""])
    return graph.model(
        [TOKENS, MASK, *caches("past_key_values", [""] * has_past)], outputs if has_past else outputs[:1]
    )


def decoders():
    parts = [".decoder", ".encoder"]
    past = caches("past_key_values", parts)
    first, later, merged = Graph(), Graph(), Graph()
    branches = {"then_branch": Graph("later_"), "else_branch": Graph("first_")}
    bodies = {
        key: branch.text(key, [], decoder_nodes(branch, key == "then_branch", parts))
        for key, branch in branches.items()
    }
    outputs = decoder_nodes(first, False, parts)
    names = ", ".join(output.rpartition(" ")[2] for output in outputs)
    merged.nodes = [f"{names} = If <{', '.join(f'{key} = {body}' for key, body in bodies.items())}> (use_cache_branch)"]
    merged.weights = first.weights
    return {
        "decoder_model.onnx": first.model([TOKENS, STATES], outputs),
        "decoder_with_past_model.onnx": later.model([TOKENS, *past], decoder_nodes(later, True, parts)[:3]),
        "decoder_model_merged.onnx": merged.model([TOKENS, STATES, *past, "bool[1] use_cache_branch"], outputs),
    }


def word(token):
    return ["<unk>", "<s>", "</s>"][token] if token <= END else f"w{token}"


def sentences(count, length=12, seed=0):
    return [" ".join(map(word, row)) for row in np.random.default_rng(seed).integers(END + 1, WORDS, (count, length))]


def save_folder(path, graphs, **files):
    """With a tokenizer that splits at spaces. Other JSON files go by their names without the ending."""
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": {"type": "WordLevel", "vocab": {word(token): token for token in range(WORDS)}, "unk_token": "<unk>"},
    }
    template = "{% for message in messages %}<s> {{ message.content }} </s> {% endfor %}"
    usual = {
        "tokenizer": tokenizer,
        "tokenizer_config": {"tokenizer_class": "PreTrainedTokenizerFast", "chat_template": template},
        "config": {"bos_token_id": START, "eos_token_id": END, "decoder_start_token_id": START},
    }
    path.mkdir()
    for name, content in (usual | files).items():
        (path / f"{name}.json").write_text(json.dumps(content))
    for name, model in graphs.items():
        (path / name).parent.mkdir(exist_ok=True)
        onnx.save(model, path / name)
    return path


def run(session, feed):
    results = session.run(None, {each.name: feed[each.name] for each in session.get_inputs()})
    return {each.name: result for each, result in zip(session.get_outputs(), results, strict=True)}


def predictions(first, later, tokens, feed=None):
    """Log-probabilities in ONNX Runtime, a token at a time through the cache. `tokens` is [batch, length]."""
    sessions = [ort_session(first), ort_session(later)]
    empty = np.zeros((len(tokens), HEADS, 0, SIZE), np.float32)
    feed = (feed or {}) | {each.name: empty for each in sessions[1].get_inputs() if each.name.startswith("past")}
    rows = []
    for step in range(tokens.shape[1]):
        feed |= {"input_ids": tokens[:, step : step + 1], "use_cache_branch": np.array([step > 0])}
        outputs = run(sessions[step > 0], feed | {"attention_mask": np.ones((len(tokens), step + 1), np.int64)})
        feed |= {name.replace("present", "past_key_values"): value for name, value in outputs.items()}
        rows.append(outputs["logits"].astype(float))
    logits = np.concatenate(rows, 1)
    return logits - np.log(np.exp(logits).sum(-1, keepdims=True))


def divergence(expected, actual):
    return (np.exp(expected) * (expected - actual)).sum(-1).mean()
