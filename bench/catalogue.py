"""The pretrained models that the benchmarks run on, all from the Hugging Face hub."""

from typing import Literal, NamedTuple


class Source(NamedTuple):
    repo: str
    reads: Literal["photos", "sentences", "text"]
    # "onnx" takes the repository's own file, and "timm" its timm model. Any other is a class of transformers.
    loader: str
    has_attention: bool = True
    dynamo: bool = False  # PyTorch's two exporters write different graphs, and the models cover both
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    tokenizer: str = ""  # the repository of tokenizer.json, where the model's own has none
    times_engines: bool = True
    untuned: bool = False  # nothing in qfuse was chosen by it, and only the table of interfaces uses it by default


MODELS = {
    "resnet18": Source("timm/resnet18.a1_in1k", "photos", "timm", has_attention=False),
    "resnet50": Source("microsoft/resnet-50", "photos", "ResNetForImageClassification", has_attention=False),
    "efficientnet-lite0": Source("timm/efficientnet_lite0.ra_in1k", "photos", "timm", has_attention=False),
    "efficientnet-b0": Source(
        "timm/efficientnet_b0.ra_in1k", "photos", "timm", has_attention=False, times_engines=False
    ),
    "mobilenetv3": Source(
        "timm/mobilenetv3_small_100.lamb_in1k", "photos", "timm", has_attention=False, times_engines=False
    ),
    "minilm": Source("Xenova/all-MiniLM-L6-v2", "sentences", "onnx"),
    "distilbert-sst2": Source(
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "sentences",
        "DistilBertForSequenceClassification",
        tokenizer="distilbert/distilbert-base-uncased",
    ),
    "vit-base": Source(
        "google/vit-base-patch16-224", "photos", "ViTForImageClassification", dynamo=True, mean=(0.5,), std=(0.5,)
    ),
    "distilgpt2": Source("distilbert/distilgpt2", "text", "GPT2LMHeadModel", dynamo=True),
    "smollm2": Source("HuggingFaceTB/SmolLM2-135M-Instruct", "text", "LlamaForCausalLM", dynamo=True),
    "mobilenetv2": Source("timm/mobilenetv2_100.ra_in1k", "photos", "timm", has_attention=False, untuned=True),
    "bert-ner": Source(
        "dslim/bert-base-NER",
        "sentences",
        "BertForTokenClassification",
        tokenizer="google-bert/bert-base-cased",
        untuned=True,
    ),
}
