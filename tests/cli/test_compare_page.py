"""The HTML page: its markup, and its behaviour in headless Chromium."""

import json
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import onnx
import pytest
from harness import Job, build, report
from test_compare_layers import CNN, CNN_WEIGHTS, ort_static

NAMES = ["<script>document.title='run'</script>", '"><img src=x onerror=alert(1)>', "</title></svg><!-- &amp; 名前"]

# Uses the page as a reader would, and leaves what it saw in an element.
PROBE = """<script>
const table = document.querySelector("table.layers"), seen = {title: document.title};
const headings = [...table.tHead.rows[0].cells], position = name => headings.findIndex(h => h.textContent === name);
const column = name => [...table.tBodies[0].rows].filter(row => !row.hidden)
  .map(row => row.cells[position(name)].textContent);
seen.ranks = column("Rank");
seen.names = column("Node");
for (const order of ["ascending", "descending"]) {
  headings[position("Weight")].querySelector("button").click();
  seen[order] = column("Weight");
}
const filter = table.closest("section").querySelector("input");
if (filter) {
  filter.value = "LAYER199";
  filter.dispatchEvent(new Event("input", {bubbles: true}));
  seen.filtered = column("Node");
}
seen.overflow = document.documentElement.scrollWidth - innerWidth;
seen.requests = performance.getEntriesByType("resource").length;
document.body.replaceChildren(Object.assign(document.createElement("output"), {textContent: JSON.stringify(seen)}));
</script>"""


class Markup(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.texts = [], [], {}
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes += attrs

    def handle_data(self, data):
        self.texts.setdefault(self.tags[-1] if self.tags else "", []).append(data)


def write_page(job, *candidates, words=()):
    report("compare", job.model, *candidates, "--data", job.data, "--html", job.folder / "page.html", *words)
    return (job.folder / "page.html").read_text()


def oddly_named(tmp_path):
    model = build(CNN, CNN_WEIGHTS)
    for node, name in zip([n for n in model.graph.node if n.op_type in ("Conv", "MatMul")], NAMES, strict=True):
        node.name = name
    return Job(tmp_path, model)


def in_browser(html, folder):
    if not shutil.which("chromium"):
        pytest.skip("needs chromium, from Debian's package of that name")
    (folder / "probed.html").write_text(html + PROBE)
    # Chromium's sandbox cannot start in most containers. The resolver rule keeps its own services off the network.
    flags = ["--headless", "--no-sandbox", "--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    flags += [f"--user-data-dir={folder / 'profile'}", "--window-size=900,800", "--dump-dom"]
    done = subprocess.run(
        ["chromium", *flags, (folder / "probed.html").as_uri()], capture_output=True, timeout=240, check=True
    )
    return json.loads(Markup(done.stdout.decode()).texts["output"][0])


def test_the_page_stands_alone_and_names_stay_text(tmp_path):
    job = oddly_named(tmp_path)
    partly = ort_static(job, nodes_to_exclude=[NAMES[1]]).rename(tmp_path / "<b>.onnx")
    page = Markup(write_page(job, job.quantize(), partly))
    assert (page.tags.count("script"), page.tags.count("article"), "img" in page.tags) == (1, 2, False)
    assert set(NAMES) <= set(page.texts["td"])
    assert partly.name in page.texts["a"]
    assert "What stays float" in page.texts["h2"]
    targets = {f"#{value}" for key, value in page.attributes if key == "id"}
    assert {value for key, value in page.attributes if key in ("href", "src")} <= targets


@pytest.mark.full
def test_a_browser_shows_odd_names_as_text(tmp_path):
    job = oddly_named(tmp_path)
    seen = in_browser(write_page(job, ort_static(job)), tmp_path)
    assert set(NAMES) <= set(seen["names"])
    assert seen["title"].startswith("qfuse") and seen["requests"] == 0 and seen["overflow"] <= 0


@pytest.mark.full
def test_2000_layers_can_be_sorted_and_filtered(tmp_path):
    def chain(step, weight):
        steps, weights = (
            f" {joint} ".join(text.format(i=i, j=i + 1) for i in range(2000))
            for text, joint in [(step, ""), (weight, ",")]
        )
        return f"""g (float[4,8] t0, {weights}) => (float[4,8] t2000)
            <float s = {{0.03}}, uint8 z = {{128}}, float ws = {{0.01}}> {{ {steps} }}"""

    rotations = np.linalg.qr(np.random.default_rng(0).normal(size=[2000, 8, 8]))[0].astype(np.float32)
    graph = chain("[layer{i}] t{j} = MatMul(t{i}, w{i})", "float[8,8] w{i}")
    job = Job(tmp_path, build(graph, constants={f"w{i}": matrix for i, matrix in enumerate(rotations)}))
    step = """d{i} = DequantizeLinear(w{i}, ws)   m{i} = MatMul(t{i}, d{i})
              q{i} = QuantizeLinear(m{i}, s, z)   t{j} = DequantizeLinear(q{i}, s, z)"""
    integers = {f"w{i}": np.round(matrix * 100).astype(np.int8) for i, matrix in enumerate(rotations)}
    onnx.save(build(chain(step, "int8[8,8] w{i}"), constants=integers), tmp_path / "quantized.onnx")
    html = write_page(job, tmp_path / "quantized.onnx", words=["--layer-samples", 1])
    seen = in_browser(html, tmp_path)
    assert len(html) < 4e6
    assert seen["ranks"] == [str(rank) for rank in range(1, 2001)]
    weights_db = sorted(float(cell) for cell in seen["ascending"])
    assert [float(cell) for cell in seen["ascending"]] == weights_db
    assert [float(cell) for cell in seen["descending"]] == weights_db[::-1]
    assert sorted(seen["filtered"]) == ["layer199", *(f"layer199{digit}" for digit in range(10))]
