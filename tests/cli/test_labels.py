"""Each sample is the one-hot vector of its class, so labels that are read rightly give an accuracy of 100%."""

import io
import json

import numpy as np
import pytest
from feeding import save_identity
from harness import call

CLASSES = {"a.npy": 2, "b c.npy": 0, "d,é.npy": 1, "e.npy": 11}


def save_samples(folder, classes, count=12):
    for name, label in classes.items():
        (folder / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(folder / "data" / name, np.eye(count, dtype="f")[label])


def compare(folder, *options, labels=None, name="labels.csv", declaration="float[1,12]", data="data"):
    model = save_identity(folder, declaration)
    if labels is not None:
        (folder / name).write_bytes(labels.encode() if isinstance(labels, str) else labels)
        options = (*options, "--labels", folder / name)
    return call("compare", model, model, "--data", folder / data, "--json", *options)


def top1(done):
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["reference"].get("top1")


def npy(array):
    np.save(content := io.BytesIO(), array)
    return content.getvalue()


TABLE = 'file,label\ne.npy,11\n"d,é.npy",1\na.npy,2\nb c.npy,0\n'


@pytest.mark.parametrize("limit", [3, 9])
@pytest.mark.parametrize(
    "labels",
    [
        TABLE,
        TABLE.replace("\n", "\r\n").encode("utf-8-sig"),
        TABLE.replace("\n", "\r").encode("utf-16"),
        TABLE.removeprefix("file,label\n").rstrip(),
        TABLE.replace(".npy", ".jpg"),
        TABLE.replace(".npy", ""),
        "Test set;\n2024;\n\nKlasse;Datei\n11,0;e.npy\n;\n1,0;d,é.npy\n2,0; a.npy\n0,0;b c.npy\n",
        "\tpath\tage\tClass ID\n0\tC:\\x\\e.npy\t5\t11\n1\t./d,é.npy\t5\t1\n2\t/x/a.npy\t5\t2\n3\tb c.npy\t5\t0\n",
        'e.npy 11\n"d,é.npy" 1\na.npy  2\n"b c.npy" 0\n',
        "2\n0\n1\n11\n",
        "# classes\n2.000000000000000000e+00\n0.0\n1\n1.1e+01\n",
        ",0\n0,2\n1,0\n2,1\n3,11\n",
    ],
)
def test_tables_as_people_save_them(tmp_path, labels, limit):
    save_samples(tmp_path, CLASSES)
    assert top1(compare(tmp_path, "--samples", limit, labels=labels)) == 100


@pytest.mark.parametrize(
    "array", [np.int32([2, 0, 1, 11]), np.float64([[2], [0], [1], [11]]), np.eye(12)[[2, 0, 1, 11]]]
)
def test_arrays_even_among_the_samples(tmp_path, array):
    save_samples(tmp_path, CLASSES)
    assert top1(compare(tmp_path, "--samples", 3, labels=npy(array), name="data/b.npy")) == 100


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (TABLE.replace("a.npy", "z.npy"), 'no row names "a.npy"'),
        (TABLE + "a.npy,3\n", "lines 4 and 6"),
        (TABLE.replace(",2", ","), "line 4"),
        (TABLE.replace(",2", ",2.5"), '"2.5"'),
        (TABLE.replace(",2", ",2.000"), "2 or 2000"),
        (TABLE.replace('é.npy"', "é.npy"), "line 3: a quotation mark"),
        ("file,label\na.npy,cat\n", '"cat"'),
        ("file,label\nx.jpg,2\ny.jpg,0\nz.jpg,1\nw.jpg,11\n", "no row names"),
        ("file,old,new\na.npy,1,2\ne.npy,0,11\n", "--label-column"),
        ("text,label\nsome,n/a\nmore,0\nwords,1\n", "line 2: expected a class index"),
        (TABLE.replace("é", "e\u0301"), "how accents are stored"),
        ("cat\ndog\n", "class names"),
        ("", "found none"),
    ],
)
def test_a_doubtful_table_names_the_cause(tmp_path, labels, message):
    save_samples(tmp_path, CLASSES)
    done = compare(tmp_path, labels=labels)
    assert (done.returncode, "labels.csv" in done.stderr) == (2, True)
    assert message in done.stderr


@pytest.mark.parametrize(("column", "expected"), [("new", 100), ("3", 100), ("old", 0)])
def test_choosing_a_column(tmp_path, column, expected):
    save_samples(tmp_path, {"a.npy": 2, "e.npy": 11})
    labels = "file,old,new\na.npy,1,2\ne.npy,0,11\n"
    assert top1(compare(tmp_path, "--label-column", column, labels=labels)) == expected


def test_numbered_files(tmp_path):
    save_samples(tmp_path, {"1.npy": 2, "2.npy": 10, "10.npy": 1})
    assert top1(compare(tmp_path, labels="id,label\n1,2\n2,10\n10,1\n")) == 100
    assert '"10.npy" comes before "2.npy"' in compare(tmp_path, labels="2\n10\n1\n").stderr


def test_one_name_in_two_folders_needs_its_path(tmp_path):
    save_samples(tmp_path, {"x/a.npy": 2, "y/a.npy": 3})
    assert top1(compare(tmp_path, labels="set/y/a.npy,3\nset/x/a.npy,2\n")) == 100
    assert "give its whole path" in compare(tmp_path, labels="a.npy,2\n").stderr


def test_class_folders_go_by_name_and_a_limit_reaches_them_all(tmp_path):
    save_samples(
        tmp_path, {f"{name}/{i}.npy": label for label, name in enumerate(["Z", "a", "a-b"]) for i in range(4)}, 3
    )
    assert top1(compare(tmp_path, "--samples", 5, declaration="float[1,3]")) == 100
    words = ("--data", tmp_path / "data", "--samples", 3, "-o", tmp_path / "out.npz")
    assert call("run", tmp_path / "identity.onnx", *words).returncode == 0
    np.testing.assert_array_equal(np.load(tmp_path / "out.npz")["y"][:, 0], np.eye(3))


def test_class_folders_that_are_numbers(tmp_path):
    save_samples(tmp_path, {"2/a.npy": 2, "10/a.npy": 10})
    assert top1(compare(tmp_path)) == 100


def test_folders_that_are_not_the_models_classes_give_no_accuracy(tmp_path):
    save_samples(tmp_path, {"cat/a.npy": 2, "dog/a.npy": 10})
    done = compare(tmp_path)
    assert top1(done) is None
    assert "2 of them and the model has 12 classes" in done.stderr


def test_labels_stay_aligned_with_batches(tmp_path):
    classes = np.random.default_rng(0).integers(0, 12, 10)
    np.save(tmp_path / "rows.npy", np.eye(12, dtype="f")[classes])
    np.save(tmp_path / "pairs.npy", np.eye(12, dtype="f")[classes].reshape(5, 2, 12))
    given = {"labels": npy(classes), "name": "labels.npy"}
    done = compare(tmp_path, data="rows.npy", declaration="float[4,12]", **given)
    assert top1(done) == 100
    assert "The last 2 are too few for a batch, and left out" in done.stderr
    assert "whole batch" in compare(tmp_path, data="rows.npy", declaration="float[16,12]", **given).stderr
    assert top1(compare(tmp_path, "--samples", 3, data="pairs.npy", declaration="float[N,12]", **given)) == 100
