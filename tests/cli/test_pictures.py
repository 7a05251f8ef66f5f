"""Folders of pictures, judged by Pillow."""

import struct
import zlib

import numpy as np
import onnx
import pytest
from feeding import fed, refusal
from harness import build, call, report
from PIL import Image, ImageOps

ANY_SIZE = "float[1,H,W,3]"
MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def picture(height=37, width=53, seed=0):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8))


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "photos").mkdir()
    return tmp_path / "photos"


def pixels(photos, *options, declaration=ANY_SIZE):
    return fed(photos.parent, declaration, photos, "--preprocess", "raw", *options)[0][0, 0]


@pytest.mark.parametrize(
    ("name", "mode", "saving"),
    [
        ("a.jpg", "RGB", {}),
        ("a.JPEG", "RGB", {"progressive": True}),
        ("a.jpg", "RGB", {"subsampling": 0, "restart_marker_blocks": 2}),
        ("a.jpg", "L", {}),
        ("a.jpg", "CMYK", {}),
        ("a.jpg", "RGB", {"format": "PNG"}),
        ("a.PNG", "RGB", {}),
        ("a.png", "RGBA", {}),
        ("a.png", "L", {}),
        ("a.png", "LA", {}),
        ("a.png", "1", {}),
        ("a.png", "P", {}),
        ("a.png", "P", {"transparency": 3, "bits": 4}),
    ],
)
def test_decoding(photos, name, mode, saving):
    image = picture().convert(mode)
    if mode in ("RGBA", "LA", "CMYK"):
        image = Image.merge(mode, [*image.split()[:-1], picture(seed=1).convert("L")])
    image.save(photos / name, **saving)
    np.testing.assert_array_equal(pixels(photos), Image.open(photos / name).convert("RGB"))


def png_chunk(kind, content):
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))


def test_an_interlaced_picture_of_16_bit_colour(photos):
    values = np.random.default_rng(0).integers(0, 65536, (11, 13, 3)).astype(">u2")
    passes = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)]
    rows = b"".join(b"\0" + row.tobytes() for y, x, down, across in passes for row in values[y::down, x::across])
    chunks = {b"IHDR": struct.pack(">IIBBBBB", 13, 11, 16, 2, 0, 0, 1), b"IDAT": zlib.compress(rows), b"IEND": b""}
    (photos / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(png_chunk(*each) for each in chunks.items()))
    np.testing.assert_array_equal(pixels(photos), Image.open(photos / "a.png"))


def test_16_bit_grey_is_scaled_and_not_clipped(photos):
    values = np.random.default_rng(0).integers(0, 65536, (5, 7), np.uint16)
    Image.fromarray(values).save(photos / "a.png")
    np.testing.assert_array_equal(pixels(photos)[..., 1], values >> 8)


@pytest.mark.parametrize("orientation", range(10))
@pytest.mark.parametrize(("name", "endian"), [("a.jpg", "<"), ("a.jpg", ">"), ("a.png", ">")])
def test_exif_orientation(photos, name, endian, orientation):
    exif = Image.Exif()
    exif.endian, exif[0x10F], exif[0x112] = endian, "maker", orientation
    picture().save(photos / name, exif=exif)
    np.testing.assert_array_equal(pixels(photos), ImageOps.exif_transpose(Image.open(photos / name)))


@pytest.mark.parametrize("name", ["bilinear", "bicubic", "lanczos"])
@pytest.mark.parametrize("size", [(37, 53), (16, 16), (5, 90), (100, 31), (2, 2)])
def test_resizing_equals_pillows(photos, name, size):
    picture().save(photos / "a.png")
    found = pixels(photos, "--filter", name, declaration=f"float[1,{size[0]},{size[1]},3]")
    # One axis at a time: where the proportions change much, some releases of Pillow swap the two passes.
    method = Image.Resampling[name.upper()]
    np.testing.assert_array_equal(found, picture().resize((size[1], 37), method).resize(size[::-1], method))


@pytest.mark.parametrize(("height", "width"), [(375, 500), (500, 333), (256, 256), (90, 131)])
def test_the_imagenet_preset(photos, height, width):
    picture(height, width).save(photos / "a.png")
    size = [256 * side // min(height, width) for side in (width, height)]
    left, top = (round((side - 224) / 2) for side in size)
    crop = picture(height, width).resize(size, Image.Resampling.BILINEAR).crop((left, top, left + 224, top + 224))
    expected = ((np.asarray(crop, np.float32) / 255 - MEAN) / STD).transpose(2, 0, 1)
    for declaration in ("float[N,3,224,224]", "float[N,3,H,W]"):
        found, notes = fed(photos.parent, declaration, photos, "--preprocess", "imagenet")
        np.testing.assert_array_equal(found[0, 0], expected)
        assert ("224x224" in notes) == ("H" in declaration)


def test_letterbox(photos):
    picture(40, 80).save(photos / "a.png")
    expected = Image.new("RGB", (32, 32), (114,) * 3)
    expected.paste(picture(40, 80).resize((32, 16), Image.Resampling.BILINEAR), (0, 8))
    found, _ = fed(photos.parent, "float[1,32,32,3]", photos, "--preprocess", "yolo")
    np.testing.assert_array_equal(found[0, 0], np.asarray(expected, np.float32) / 255)


RGB = np.asarray(picture(6, 8), np.float32)
GREY = np.asarray(picture(6, 8).convert("L"), np.float32)


@pytest.mark.parametrize(
    ("declaration", "options", "expected"),
    [
        ("float[3,6,8]", "--preprocess unit", RGB.transpose(2, 0, 1) / 255),
        ("uint8[N,6,8,3]", "--preprocess raw", RGB),
        ("float16[1,6,8,3]", "--preprocess raw --channels bgr", RGB[..., ::-1]),
        ("float[N,1,6,8]", "--mean 0.5 --std 0.25", (GREY / 255 - 0.5) / 0.25),
        ("float[N,6,8]", "--preprocess raw", GREY),
        ("float[N,6,8,3]", "--preprocess raw --mean 1,2,3 --std 2 --channels bgr", (RGB[..., ::-1] - [1, 2, 3]) / 2),
        ("float[N,6,8,3]", "--preprocess caffe --crop 1", RGB[..., ::-1] - [103.939, 116.779, 123.68]),
        ("float[N,A,B,C]", "--preprocess inception --layout nhwc --image-size 6x8 --resize stretch", RGB / 127.5 - 1),
    ],
)
def test_layouts_channels_and_normalizations(photos, declaration, options, expected):
    picture(6, 8).save(photos / "a.png")
    np.testing.assert_allclose(
        fed(photos.parent, declaration, photos, *options.split())[0].squeeze(), expected, atol=2e-5
    )


def test_a_convolution_shows_the_layout_that_the_input_leaves_free(photos):
    model, quantized = photos.parent / "model.onnx", photos.parent / "int8.onnx"
    onnx.save(build("g (float[N,C,H,W] x, float[4,3,3,3] w) => (float[N,4,A,B] y) { y = Conv(x, w) }", "w"), model)
    for seed in range(3):
        picture(20 + seed, seed=seed).save(photos / f"{seed}.jpg")
    assert report(model, "--data", photos, "--preprocess", "unit", "-o", quantized)["samples"] == 3
    assert call("bench", quantized, "--data", photos / "0.jpg", "--preprocess", "unit", "--seconds", 0).returncode == 0


def test_stray_files_are_reported_and_links_in_circles_end(photos):
    (photos / "cats").mkdir()
    picture().save(photos / "cats/a.png")
    for name in ("Thumbs.db", "b.webp", ".DS_Store", "cats/._a.png"):
        (photos / name).write_text("stray")
    (photos / "cats/up").symlink_to(photos)
    found, notes = fed(photos.parent, ANY_SIZE, photos, "--preprocess", "raw")
    assert len(found) == 1
    assert '"Thumbs.db" and 1 more' in notes


@pytest.mark.parametrize(("name", "saving"), [("b.jpg", {}), ("b.jpg", {"progressive": True}), ("b.png", {})])
@pytest.mark.parametrize("share", [0, 0.02, 0.7])
def test_a_picture_that_is_cut_short_is_named(photos, name, saving, share):
    picture().save(photos / "a.png")
    picture().save(photos / name, **saving)
    content = (photos / name).read_bytes()
    (photos / name).write_bytes(content[: int(len(content) * share)])
    assert str(photos / name) in refusal(photos.parent, ANY_SIZE, photos, "--preprocess", "raw")


@pytest.mark.parametrize(
    ("declaration", "options", "message"),
    [
        (ANY_SIZE, "", "give --preprocess"),
        (ANY_SIZE, "--mean 0.5", "both --mean and --std"),
        (ANY_SIZE, "--preprocess imagnet", 'did you mean "imagenet"?'),
        (ANY_SIZE, "--mean 123,116,103 --std 1", "use --preprocess raw"),
        (ANY_SIZE, "--mean 0,0 --std 1", "1 or 3 numbers"),
        (ANY_SIZE, "--mean 0 --std 0", "above 0"),
        (ANY_SIZE, "--preprocess unit --resize crop", "needs --image-size"),
        (ANY_SIZE, "--preprocess imagenet --crop 224", "share of a side"),
        (ANY_SIZE, "--preprocess unit --image-size 3by4", "480x640"),
        (ANY_SIZE, "--preprocess unit --image-size 0", "sides from 1"),
        (ANY_SIZE, "--preprocess unit --channels grey", "--channels"),
        ("float[1,3,8,8]", "--preprocess unit --image-size 9", "does not take --image-size 9x9"),
        ("float[1,1,8,8]", "--preprocess imagenet", "for colour"),
        ("float[N,A,B,C]", "--preprocess unit", "give --layout"),
        ("float[1,4,8,8]", "--preprocess unit", "1 or 3 channels"),
        ("float[1,784]", "--preprocess unit", "not that of pictures"),
        ("uint8[1,3,8,8]", "--preprocess imagenet", "takes uint8"),
    ],
)
def test_nothing_is_guessed(photos, declaration, options, message):
    picture().save(photos / "a.png")
    assert message in refusal(photos.parent, declaration, photos, *options.split())
