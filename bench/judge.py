"""Run a float model and quantized files of it in another engine than qfuse's, and print each one's figures as JSON.

The first file is the float model. The engine has its default settings, and one thread.
"""

import argparse
import json
import math
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from catalogue import MODELS
from engine_times import TURN_SECONDS, onnxruntime, onnxruntime_session, openvino, openvino_request
from samples import Feed, Split, split_for

Figures = dict[str, float]


def first_output(engine: str, model: Path) -> Callable[[Feed], Any]:
    run = (
        openvino_request(model, {}, 1).infer
        if engine == "openvino"
        else partial(onnxruntime_session(model, 1).run, None)
    )
    return lambda feed: run(feed)[0]


def surprise(logits: Any, tokens: Any) -> float:
    """The mean negative log-probability of each next token."""
    scores = logits[:-1] - logits[:-1].max(axis=1, keepdims=True)
    chosen = np.take_along_axis(scores, tokens[1:, None], axis=1)[:, 0]
    return float(np.mean(np.log(np.exp(scores).sum(axis=1)) - chosen))


def quality(engine: str, files: list[Path], split: Split, predicts_tokens: bool) -> list[Figures]:
    """All files take each sample in turn, so that no outputs are kept."""
    runs = [first_output(engine, file) for file in files]
    totals: list[Figures] = [defaultdict(float) for _ in files]
    for index, feed in enumerate(split.judged):
        outputs = [run(feed)[0] for run in runs]
        for output, total in zip(outputs, totals, strict=True):
            if predicts_tokens:
                total["surprise"] += surprise(output, feed["input_ids"][0])
                continue
            total["signal"] += float(np.sum(outputs[0].astype(float) ** 2))
            total["noise"] += float(np.sum((output.astype(float) - outputs[0]) ** 2))
            if output.ndim == 1:  # a classifier's scores
                total["agreement"] += 100 * int(output.argmax() == outputs[0].argmax())
                if split.labels:
                    total["accuracy"] += 100 * int(output.argmax() == split.labels[index])
    return [figures_of(total, len(split.judged)) for total in totals]


def figures_of(total: Figures, samples: int) -> Figures:
    figures: Figures = {key: total[key] / samples for key in ("agreement", "accuracy") if key in total}
    if "surprise" in total:
        figures["perplexity"] = math.exp(total["surprise"] / samples)
    elif total["noise"]:
        figures["sqnr_db"] = 10 * math.log10(total["signal"] / total["noise"])
    return figures


def times(engine: str, files: list[Path], feed: Feed, rounds: int) -> list[Figures]:
    timers = [(openvino if engine == "openvino" else onnxruntime)(file, feed, 1) for file in files]
    turns = [[timer(TURN_SECONDS) for timer in timers] for _ in range(rounds)]
    return [{"ms": min(column)} for column in zip(*turns, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=MODELS)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--engine", choices=["onnxruntime", "openvino"], default="onnxruntime")
    parser.add_argument("--on", type=Path, help="the sentences or the text to judge on, in place of the default")
    parser.add_argument("--time", type=int, metavar="ROUNDS", help="give each file's best time, and not its quality")
    args = parser.parse_args()
    source = MODELS[args.name]
    split = split_for(source, args.on)
    if args.time:
        print(json.dumps(times(args.engine, args.files, split.calibration[0], args.time)))
    else:
        print(json.dumps(quality(args.engine, args.files, split, predicts_tokens=source.reads == "text")))


if __name__ == "__main__":
    main()
