import re
from pathlib import Path

import onnx
import pytest

DOCS = Path(__file__).resolve().parents[2] / "docs"


@pytest.mark.parametrize("page", ["python.md", "plugin.md"])
def test_the_snippets_run_and_write_valid_models(folder, page):
    text = (DOCS / page).read_text()
    names = {"__name__": "snippets"}
    for snippet in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        if not re.search("sentence_transformers|onnxruntime_genai", snippet):  # test_hub_models.py has these
            exec(snippet, names)
    written = set(re.findall(r'"(int\d\.onnx)"', text))
    assert written
    for name in written:
        onnx.checker.check_model(name, full_check=True)
