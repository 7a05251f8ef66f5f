"""Download a model of the catalogue, and write it as FOLDER/model.onnx, with its samples in FOLDER/calib.npz."""
# mypy: disable-error-code="import-not-found, import-untyped"

import argparse
import shutil
from pathlib import Path
from typing import Any

import numpy as np
from catalogue import MODELS, Source
from huggingface_hub import hf_hub_download
from samples import Feed, split_for


def pretrained(source: Source) -> Any:
    if source.loader == "timm":
        import timm

        return timm.create_model(f"hf-hub:{source.repo}", pretrained=True)
    import transformers

    settings = {"use_cache": False} if source.reads == "text" else {}
    loader = getattr(transformers, source.loader)
    return loader.from_pretrained(source.repo, dtype="float32", attn_implementation="eager", **settings)


def export(source: Source, stacked: Feed, path: Path) -> None:
    """The batch and the number of tokens stay free."""
    import torch

    example = {name: torch.from_numpy(array[:2, 0]) for name, array in stacked.items()}
    free = dict(enumerate(["batch"] if source.reads == "photos" else ["batch", "tokens"]))
    axes = dict.fromkeys(example, free)
    if source.dynamo:
        settings = {"opset_version": 18, "dynamic_shapes": axes, "external_data": False, "verbose": False}
    else:
        settings = {"opset_version": 17, "dynamic_axes": {**axes, "logits": {0: "batch"}}}
    settings |= {"dynamo": source.dynamo, "input_names": list(example), "output_names": ["logits"]}
    positional, named = (tuple(example.values()), {}) if source.loader == "timm" else ((), example)
    torch.onnx.export(pretrained(source).eval().requires_grad_(False), positional, path, kwargs=named, **settings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=MODELS)
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    source = MODELS[args.name]
    feeds = split_for(source).calibration
    stacked: Feed = {name: np.stack([feed[name] for feed in feeds]) for name in feeds[0]}
    args.folder.mkdir(parents=True, exist_ok=True)
    np.savez(args.folder / "calib.npz", **stacked)
    unfinished = args.folder / "unfinished.onnx"
    if source.loader == "onnx":
        shutil.copyfile(hf_hub_download(source.repo, "onnx/model.onnx"), unfinished)
    else:
        export(source, stacked, unfinished)
    unfinished.rename(args.folder / "model.onnx")


if __name__ == "__main__":
    main()
