import numpy as np
import pytest
import qfuse
from toy_folders import WORDS, encoder, language_model, save_folder, sentences


def test_a_generator_from_a_path_to_text(tmp_path):
    source, text = save_folder(tmp_path / "source", {"model.onnx": language_model()}), tmp_path / "text.txt"
    text.write_text("\n".join(sentences(100)))
    stages = set()
    result = qfuse.quantize(source, text, progress=lambda stage, done, total: stages.add(stage))
    result.model.save(tmp_path / "out", suffix="_quantized")
    assert qfuse.Folder(tmp_path / "out").graph_files == ["model_quantized.onnx"]
    assert "model.onnx: Fitting weights" in stages
    assert result.report.graphs["model.onnx"].quantized_products == 7

    found = qfuse.compare(source, tmp_path / "out", text)
    assert found.task.divergence == pytest.approx(result.report.task.divergence, rel=0.5)
    assert found.task.divergence == qfuse.compare(qfuse.Folder(source), result.model, text).task.divergence
    found.save_html(tmp_path / "page.html")
    assert found.task.texts[0].prompt in (tmp_path / "page.html").read_text()
    assert found.task.texts[0].reference in str(found)


def test_an_encoder_from_samples_without_a_batch_axis_or_a_mask(tmp_path):
    source = save_folder(tmp_path / "source", {"model.onnx": encoder()})
    samples = [{"input_ids": row} for row in np.random.default_rng(0).integers(3, WORDS, (16, 12))]
    report = qfuse.quantize(str(source), iter(samples)).report
    assert 0.99 < report.task.least_cosine <= report.task.mean_cosine < 1
    assert report.task.divergence is None
    assert "cosine" in report._repr_html_()
    with pytest.raises(qfuse.InputError, match="no graph can run on this data"):
        qfuse.quantize(source, [{"pixels": np.zeros(3)}])
