"""The step that ONNX Runtime's quantizer wants first."""

from __future__ import annotations

from qfuse._errors import InputError, warn
from qfuse._model import Model, ModelLike, PathLike

__all__ = ["quant_pre_process"]


def quant_pre_process(
    input_model: ModelLike | None = None,
    output_model_path: PathLike | None = None,
    skip_optimization: bool = False,
    skip_onnx_shape: bool = False,
    skip_symbolic_shape: bool = False,
    auto_merge: bool = False,
    int_max: int = 2**31 - 1,
    guess_output_rank: bool = False,
    verbose: int = 0,
    save_as_external_data: bool = False,
    all_tensors_to_one_file: bool | None = None,
    external_data_location: str | None = None,
    external_data_size_threshold: int = 1024,
    *,
    input_model_path: PathLike | None = None,
) -> None:
    """Checks the model and writes it out. qfuse infers shapes and folds constants whenever it quantizes, so the
    arguments that steer those steps have nothing to change."""
    source = input_model_path if input_model is None else input_model
    if source is None or output_model_path is None:
        raise InputError("quant_pre_process needs input_model and output_model_path")
    layout = {
        "all_tensors_to_one_file": all_tensors_to_one_file is False,
        "external_data_location": external_data_location is not None,
        "external_data_size_threshold": external_data_size_threshold != 1024,
    }
    for name, differs in layout.items():
        if differs and save_as_external_data:
            warn(f"{name} is not implemented: the large tensors go to one file, which is named after the model's")
    Model(source).save(output_model_path, external_data=save_as_external_data)
