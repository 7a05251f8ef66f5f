"""Downloads models, and prepares text, audio and pictures for them, with Hugging Face's libraries.

The library holds this file's text and runs it as a child, so it imports nothing of qfuse. Its arguments are a file
descriptor to answer on, a command, a request as JSON, and paths. Each answer is a line of JSON; one that announces
arrays is followed by their bytes, as float32 or int64.
"""

from __future__ import annotations

import csv
import io
import itertools
import json
import os
import random
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import IO, Any, TypeVar

Item = TypeVar("Item")
Arrays = Mapping[str, Any]
Samples = list[tuple[str, Callable[[], Arrays]]]  # each with its name, and made when it is sent

KINDS = {
    "text": {".txt", ".md", ".tsv", ".csv", ".jsonl", ".ndjson"},
    "audio": {".wav", ".flac", ".mp3", ".ogg", ".opus", ".aif", ".aiff"},
    "pictures": {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff"},
}
# Other frameworks' weights, and graphs whose names say that they are quantized.
NOT_DOWNLOADED = [
    *("*.safetensors*", "*pytorch_model*", "*.h5", "*.msgpack", "*.ot", "*.pt", "*.pth", "*.ckpt*", "*.gguf"),
    *("*.tflite", "*openvino*", "*.mlpackage/*", ".*"),
    *(f"*_{word}.onnx*" for word in ("quantized", "*int[48]*", "q[248]", "q[248]f16", "bnb4")),
]
LONGEST_TEXT = 512  # tokens of one sample
LONGEST_AUDIO = 10  # seconds, for a model that takes any length


class BadInput(Exception):
    pass


@dataclass
class Request:
    most: int
    is_asked_for: bool  # the user chose `most`
    block: int  # the tokens of a sample, if the text runs on
    length: int | None  # that the graph fixes
    pairs: str  # "together", "apart" or "first"
    inputs: list[str]


@dataclass
class Record:
    """A line of a file."""

    name: str
    texts: list[str]
    messages: list[Any] | None = None


class Channel:
    def __init__(self, stream: IO[bytes]) -> None:
        self.stream = stream

    def send(self, **answer: Any) -> None:
        self.stream.write(json.dumps(answer, ensure_ascii=False).encode(errors="replace") + b"\n")
        self.stream.flush()

    def send_sample(self, name: str, arrays: Arrays) -> None:
        import numpy as np

        given = {key: np.asarray(value) for key, value in arrays.items() if key != "pixel_mask"}  # it is all ones
        typed = {key: a.astype(np.float32 if a.dtype.kind == "f" else np.int64) for key, a in given.items()}
        header = [{"name": key, "is_float": a.dtype.kind == "f", "shape": a.shape} for key, a in typed.items()]
        self.send(name=name, arrays=header)
        self.stream.writelines(array.tobytes() for array in typed.values())


@contextmanager
def blaming(place: object) -> Iterator[None]:
    """The libraries raise all kinds of things for bad files."""
    try:
        yield
    except (BadInput, ModuleNotFoundError):
        raise
    except Exception as error:
        raise BadInput(f"{place}: {' '.join(str(error).split()) or type(error).__name__}") from error


def load(kind: str, folder: Path) -> Any:
    import transformers

    with blaming(f"{folder}: its {'tokenizer' if kind == 'AutoTokenizer' else 'processor'} cannot be loaded"):
        return getattr(transformers, kind).from_pretrained(folder, trust_remote_code=False, local_files_only=True)


def load_tokenizer(folder: Path) -> Any:
    tokenizer = load("AutoTokenizer", folder)
    # From config.json alone, transformers makes one that knows no word.
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise BadInput(f"{folder}: it holds no tokenizer, such as tokenizer.json")
    return tokenizer


def spread(items: Sequence[Item], most: int) -> list[Item]:
    """One from each of `most` equal stretches, since a set is often sorted."""
    count, draw = min(most, len(items)), random.Random(0).random
    bounds = [len(items) * index // max(count, 1) for index in range(count + 1)]
    return [items[begin + int(draw() * (end - begin))] for begin, end in itertools.pairwise(bounds)]


def is_number(cell: str) -> bool:
    return cell.strip().lstrip("+-").replace(".", "", 1).isdigit()


def text_fields(path: Path, rows: list[tuple[int, dict[Any, str]]], channel: Channel) -> list[Record]:
    """Keeps the one or two fields that hold sentences, and not labels, scores or names."""
    keys = list(dict.fromkeys(key for _, row in rows for key in row))
    cells = {key: [row[key].strip() for _, row in rows if row.get(key, "").strip()] for key in keys}
    words = [key for key in keys if not all(map(is_number, cells[key]))]
    # Some languages have no spaces, and no label is written in them for long.
    sentences = [
        key
        for key in words
        if 2 * sum(" " in c or (len(c) > 5 and not c.isascii()) for c in cells[key]) >= len(cells[key])
    ]
    longest = sorted(sentences or words, key=lambda key: -sum(map(len, cells[key])))[: 2 if sentences else 1]
    kept = [key for key in keys if key in longest]
    if kept and len(kept) < len(keys):
        channel.send(note=f"{path}: the text is taken from {' and '.join(map(str, kept))}.")
    return [Record(f"{path}:{line}", [row[key] for key in kept if row.get(key, "").strip()]) for line, row in rows]


def read_table(path: Path, content: str, channel: Channel) -> list[Record]:
    is_csv = path.suffix.lower() == ".csv"
    csv.field_size_limit(sys.maxsize)
    table = csv.reader(
        io.StringIO(content),
        "excel" if is_csv else "excel-tab",
        quoting=csv.QUOTE_MINIMAL if is_csv else csv.QUOTE_NONE,
    )
    rows = [(table.line_num, row) for row in table if any(map(str.strip, row))]
    width = max((len(row) for _, row in rows), default=0)
    names = [f"column {index + 1}" for index in range(width)]
    if len(rows) > 1 and all(len(cell.split()) <= 1 and cell.isascii() and not is_number(cell) for cell in rows[0][1]):
        for index, heading in enumerate(rows.pop(0)[1]):
            names[index] += f' ("{heading.strip()}")'
    return text_fields(path, [(line, dict(zip(names, row, strict=False))) for line, row in rows], channel)


def as_chat(value: Any) -> list[Any] | None:
    """Messages as OpenAI or ShareGPT write them, alone or in any field."""
    for turns in value.values() if isinstance(value, dict) else [value]:
        if not isinstance(turns, list) or not turns or not all(isinstance(turn, dict) for turn in turns):
            continue
        if all("role" in turn for turn in turns):
            return turns
        if all("from" in turn and "value" in turn for turn in turns):
            roles = {"human": "user", "gpt": "assistant"}
            return [{"role": roles.get(turn["from"], turn["from"]), "content": turn["value"]} for turn in turns]
    return None


def read_json_lines(path: Path, content: str, channel: Channel) -> list[Record]:
    chats, rows = [], []
    for number, line in enumerate(content.split("\n"), 1):
        if not line.strip():
            continue
        with blaming(f"{path}:{number}: expected JSON"):
            value = json.loads(line)
        if messages := as_chat(value):
            chats.append(Record(f"{path}:{number}", [], messages))
            continue
        fields = (
            value.items() if isinstance(value, dict) else enumerate(value if isinstance(value, list) else [value], 1)
        )
        texts = {json.dumps(key, ensure_ascii=False): text for key, text in fields if isinstance(text, str)}
        if not texts:
            raise BadInput(f"{path}:{number}: expected a text, a pair of texts or a chat")
        rows.append((number, texts))
    return chats + text_fields(path, rows, channel)


def read_records(path: Path, channel: Channel) -> list[Record]:
    with blaming(f"{path}: expected text in UTF-8"):
        content = path.read_text(encoding="utf-8-sig")
    if "\0" in content:
        raise BadInput(f"{path}: expected text in UTF-8, found zero bytes")
    if path.suffix.lower() in (".tsv", ".csv"):
        return read_table(path, content, channel)
    if path.suffix.lower() in (".jsonl", ".ndjson"):
        return read_json_lines(path, content, channel)
    return [Record(f"{path}:{number}", [line]) for number, line in enumerate(content.split("\n"), 1)]


def rendered(record: Record, tokenizer: Any) -> str:
    if not record.messages:
        return "\n".join(record.texts) + "\n"
    with blaming(record.name):
        if not tokenizer.chat_template:
            return "".join(f"{message['content']}\n" for message in record.messages)
        return str(tokenizer.apply_chat_template(record.messages, tokenize=False))


def running_text(records: list[Record], tokenizer: Any, request: Request) -> Samples:
    """Blocks of tokens. Only a spread of passages is tokenized, so a large file costs little."""
    has_template = any(record.messages for record in records) and bool(tokenizer.chat_template)
    enough = request.block * (3 if has_template else 64)  # letters; a block of chats should begin with a chat
    passages: list[tuple[str, list[str]]] = []
    size = enough
    for record in records:
        if size >= enough:
            passages.append((record.name, []))
            size = 0
        passages[-1][1].append(rendered(record, tokenizer))
        size += len(passages[-1][1][-1])
    blocks = []
    for name, parts in spread(passages, request.most):
        rows = tokenizer(
            "".join(parts),
            add_special_tokens=not has_template,
            truncation=True,
            max_length=request.length or request.block,
            return_overflowing_tokens=True,
        )["input_ids"]
        blocks += [(f"{name}, block {number}", row) for number, row in enumerate(rows, 1)]
    longest = max(len(row) for _, row in blocks)
    kept = [(name, row) for name, row in blocks if len(row) >= (request.length or longest / 4)]  # not the odd ends
    return [(name, constant({"input_ids": [row]})) for name, row in kept]


def constant(arrays: Arrays) -> Callable[[], Arrays]:
    return lambda: arrays


def read_text(files: list[Path], folder: Path, request: Request, channel: Channel) -> Samples:
    records = [record for path in files for record in read_records(path, channel)]
    filled = [record for record in records if record.messages or "".join(record.texts).strip()]
    if not filled:
        return []
    tokenizer = load_tokenizer(folder)
    if request.block:
        return running_text(records, tokenizer, request)
    lines = [(r.name, [rendered(r, tokenizer)] if r.messages else r.texts) for r in filled]
    if request.pairs == "apart":
        lines = [(name, [text]) for name, texts in lines for text in texts]
    elif request.pairs == "first" and any(len(texts) > 1 for _, texts in lines):
        channel.send(note="Of each pair only the first text is read, since the model generates its own answer.")
        lines = [(name, texts[:1]) for name, texts in lines]
    limit = request.length or min(LONGEST_TEXT, tokenizer.model_max_length)
    was_cut = False

    def tokenized(name: str, texts: list[str]) -> Callable[[], Arrays]:
        def make() -> Arrays:
            nonlocal was_cut
            if not was_cut and (was_cut := len(tokenizer(*texts)["input_ids"]) > limit):
                channel.send(note=f"Texts such as {name} are cut to {limit} tokens.")
            padding = "max_length" if request.length else False
            encoded = tokenizer(*texts, truncation=True, max_length=limit, padding=padding)
            return {key: [value] for key, value in encoded.items()}

        return make

    return [(name, tokenized(name, texts)) for name, texts in lines]


def read_audio(files: list[Path], folder: Path, request: Request, channel: Channel) -> Samples:
    """A long recording gives several samples."""
    import soundfile
    import soxr

    extractor = load("AutoFeatureExtractor", folder)
    rate = extractor.sampling_rate
    seconds = request.length / rate if request.length else getattr(extractor, "chunk_length", None) or LONGEST_AUDIO
    fixed = {"padding": "max_length", "truncation": True, "max_length": request.length} if request.length else {}

    def features(path: Path, start: int, stop: int) -> Callable[[], Arrays]:
        def make() -> Arrays:
            signal, own_rate = soundfile.read(path, start=start, stop=stop, dtype="float32", always_2d=True)
            mono = soxr.resample(signal.mean(axis=1), own_rate, rate)
            return dict(extractor(mono, sampling_rate=rate, return_tensors="np", **fixed))

        return make

    samples: Samples = []
    for path in files:
        with blaming(path):
            info = soundfile.info(path)
        if info.frames == 0:
            raise BadInput(f"{path}: it holds no sound")
        count = -int(-info.frames // (seconds * info.samplerate))
        for start, stop in itertools.pairwise(info.frames * index // count for index in range(count + 1)):
            name = f"{path}, from {start / info.samplerate:.0f} s" if count > 1 else str(path)
            samples.append((name, features(path, start, stop)))
    return samples


def read_pictures(files: list[Path], folder: Path, request: Request, channel: Channel) -> Samples:
    from PIL import Image, ImageOps

    processor = load("AutoImageProcessor", folder)

    def pixels(path: Path) -> Callable[[], Arrays]:
        def make() -> Arrays:
            picture = ImageOps.exif_transpose(Image.open(path))
            if picture.mode.startswith("I;16"):  # Pillow would clip it
                picture = picture.point(lambda value: value / 257)
            return dict(processor(images=picture.convert("RGB"), return_tensors="np"))

        return make

    return [(str(path), pixels(path)) for path in files]


def list_data(data: Path, request: Request, channel: Channel) -> tuple[str, list[Path]]:
    """The kind of data that the graph takes, and the files of that kind."""
    takes = {"pixel_values": "pictures", "input_features": "audio", "input_values": "audio", "input_ids": "text"}
    wanted = [kind for name, kind in takes.items() if name in request.inputs] or list(KINDS)
    if not data.is_dir():
        kind = next((kind for kind, endings in KINDS.items() if data.suffix.lower() in endings), wanted[0])
        if kind not in wanted:
            raise BadInput(f"{data}: the model takes {' or '.join(wanted)}, and this is {kind}")
        return kind, [data]
    found = (path for path in data.rglob("*") if not path.is_dir())
    files = sorted(path for path in found if not any(part.startswith(".") for part in path.relative_to(data).parts))
    by_kind = {kind: [path for path in files if path.suffix.lower() in KINDS[kind]] for kind in wanted}
    kind = max(wanted, key=lambda kind: len(by_kind[kind]))
    if not by_kind[kind]:
        raise BadInput(
            f"{data}: the model takes {kind}, so expected {', '.join(sorted(KINDS[kind]))} files, found none"
        )
    if strays := [path for path in files if path.suffix.lower() not in KINDS[kind]]:
        more = f" and {len(strays) - 1} more" if strays[1:] else ""
        channel.send(note=f'{data}: the model takes {kind}, which leaves out "{strays[0].relative_to(data)}"{more}.')
    return kind, by_kind[kind]


def send_samples(channel: Channel, fields: Any, folder: str, data: str) -> None:
    request = Request(**fields)
    kind, files = list_data(Path(data), request, channel)
    read = {"text": read_text, "audio": read_audio, "pictures": read_pictures}[kind]
    with blaming(data):
        samples = read(files, Path(folder), request, channel)
    if not samples:
        raise BadInput(f"{data}: expected at least one sample, found none")
    if len(samples) > request.most and not request.is_asked_for:
        channel.send(note=f"{data}: {request.most} samples are taken from all over it; --samples sets another number.")
    chosen = spread(samples, request.most)
    channel.send(count=len(chosen))
    for name, make in chosen:
        with blaming(name):
            arrays = make()
        channel.send_sample(name, arrays)
    channel.send(end=True)


def send_texts(channel: Channel, rows: Iterable[list[int]], folder: str) -> None:
    tokenizer = load_tokenizer(Path(folder))
    channel.send(texts=[tokenizer.decode(row, skip_special_tokens=True) for row in rows])


def download(channel: Channel, _: Any, place: str) -> None:
    from huggingface_hub import snapshot_download

    name, _, revision = place.rstrip("/").partition("@")
    channel.send(note=f"Fetching {name}, without other frameworks' weights and quantized variants.")
    with blaming("it cannot be downloaded"):
        root = Path(snapshot_download(name, revision=revision or None, ignore_patterns=NOT_DOWNLOADED))
    # Other programs may have put more into the cache.
    files = [str(path.relative_to(root)) for path in root.rglob("*") if not path.is_dir()]
    channel.send(
        root=str(root), files=[file for file in files if not any(fnmatch(file, each) for each in NOT_DOWNLOADED)]
    )


def main(descriptor: str, command: str, request: str, *paths: str) -> None:
    os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_PROGRESS_BARS="1", TRANSFORMERS_VERBOSITY="error")
    commands: dict[str, Callable[..., None]] = {"samples": send_samples, "decode": send_texts, "download": download}
    with os.fdopen(int(descriptor), "wb") as stream:
        channel = Channel(stream)
        try:
            commands[command](channel, json.loads(request), *paths)
        except BadInput as error:
            channel.send(error=str(error))
        except ModuleNotFoundError as error:
            channel.send(lacks=error.name)


if __name__ == "__main__":
    main(*sys.argv[1:])
