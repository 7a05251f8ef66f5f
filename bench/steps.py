"""Times a generative model's folders in ONNX Runtime on one thread, and prints each one's speed over the first.

usage: steps.py FIRST_FOLDER FOLDER[@PLUGIN_LIBRARY]...

A decoder alone gets a prompt of 248 tokens and then one more. One behind an encoder gets its first token and then its
second. The folders take turns, so that each finds the caches cold, as a large model does.
"""

import statistics
import sys
import time
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

ROUNDS, PROMPT, SOURCE_TOKENS, HEAD_SIZE = 15, 248, 20, 64
Feed = dict[str, Any]


@cache
def plugin_devices(library: str) -> list[Any]:
    ort.register_execution_provider_library("qfuse", library)
    return [device for device in ort.get_ep_devices() if device.ep_name == "QfuseExecutionProvider"]


class Folder:
    def __init__(self, words: str) -> None:
        folder, _, plugin = words.partition("@")
        path, options = Path(folder), ort.SessionOptions()
        options.intra_op_num_threads = 1
        if plugin:
            options.add_provider_for_devices(plugin_devices(plugin), {})
        has_encoder = (path / "encoder_model.onnx").exists()
        self.encoder = ort.InferenceSession(path / "encoder_model.onnx", options) if has_encoder else None
        self.decoder = ort.InferenceSession(
            path / ("decoder_model_merged.onnx" if has_encoder else "model.onnx"), options
        )
        self.seconds: dict[str, list[float]] = defaultdict(list)

    def timed(self, part: str, session: Any, feed: Feed) -> Feed:
        inputs = {each.name: feed[each.name] for each in session.get_inputs()}
        began = time.perf_counter()
        results = session.run(None, inputs)
        self.seconds[part].append(time.perf_counter() - began)
        return dict(zip((each.name for each in session.get_outputs()), results, strict=True))

    def begin(self) -> Feed:
        feed: Feed = {}
        for past in (each for each in self.decoder.get_inputs() if each.name.startswith("past")):
            size = past.shape[3] if isinstance(past.shape[3], int) else HEAD_SIZE
            feed[past.name] = np.zeros((1, past.shape[1], 0, size), np.float32)
        if self.encoder:
            ones, first = np.ones((1, SOURCE_TOKENS), np.int64), self.encoder.get_inputs()[0]
            source = {"input_ids": ones, "attention_mask": ones}
            source.setdefault(
                first.name, np.zeros([size if isinstance(size, int) else 1 for size in first.shape], np.float32)
            )
            states = self.timed("encoder", self.encoder, source)["last_hidden_state"]
            feed |= {"encoder_hidden_states": states, "encoder_attention_mask": ones}
        length = 1 if self.encoder else PROMPT
        outputs = self.timed("prompt", self.decoder, feed | tokens(0, length))
        return feed | tokens(length, 1) | {name.replace("present", "past_key_values"): a for name, a in outputs.items()}


def tokens(seen: int, count: int) -> Feed:
    places = np.arange(seen, seen + count)[None]
    mask = np.ones((1, seen + count), np.int64)
    return {
        "input_ids": places + 100,
        "position_ids": places,
        "attention_mask": mask,
        "use_cache_branch": np.array([seen > 0]),
    }


def main(paths: list[str]) -> None:
    folders = [Folder(path) for path in paths]
    for _ in range(ROUNDS):
        feeds = [folder.begin() for folder in folders]
        for folder, feed in [*zip(folders, feeds, strict=True)] * 4:
            folder.timed("step", folder.decoder, feed)
    first, *others = ({part: statistics.median(times) for part, times in each.seconds.items()} for each in folders)
    for path, own in zip(paths[1:], others, strict=True):
        print(path, *(f"{part}: {1000 * own[part]:.2f} ms, {first[part] / own[part]:.2f}x;" for part in own))


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(sys.argv[1:])
