import re
from pathlib import Path

import onnx

DOCS = Path(__file__).resolve().parents[2] / "docs"


def test_the_snippets_run_and_write_valid_models(folder):
    text = (DOCS / "python.md").read_text()
    names = {"__name__": "snippets"}
    for snippet in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(snippet, names)
    written = set(re.findall(r'"(int\d\.onnx)"', text))
    assert written
    for name in written:
        onnx.checker.check_model(name, full_check=True)
