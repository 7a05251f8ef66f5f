"""The ops that ONNX Runtime quantizes in each form. Scripts make their `op_types_to_quantize` of the keys."""

__all__ = ["IntegerOpsRegistry", "QDQRegistry", "QLinearOpsRegistry"]


def _registry(ops: str) -> dict[str, None]:
    return dict.fromkeys(sorted(f"Conv Gather MatMul Transpose {ops}".split()))


_STATIC = "AveragePool Clip Flatten Gemm MaxPool Pad Relu Reshape Resize Split Squeeze Unsqueeze Where"

IntegerOpsRegistry = _registry("Attention EmbedLayerNormalization LSTM")
QLinearOpsRegistry = _registry(
    f"{_STATIC} Add ArgMax Concat EmbedLayerNormalization GlobalAveragePool LeakyRelu Mul Sigmoid Softmax"
)
QDQRegistry = _registry(
    f"{_STATIC} BatchNormalization ConvTranspose CumSum GatherElements InstanceNormalization LayerNormalization "
    "Slice TopK"
)
