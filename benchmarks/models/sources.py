"""Downloads the benchmark's models, and exports those that come from PyTorch.

    pip install huggingface_hub onnxscript timm torch transformers
    python benchmarks/models/sources.py FOLDER

It needs neither Tunesmith nor ONNX Runtime, so it may run in an environment of its own.
"""

import shutil
import sys
from pathlib import Path

import torch

MINILM = "Xenova/all-MiniLM-L6-v2"


class Logits(torch.nn.Module):
    def __init__(self, classifier):
        super().__init__()
        self.classifier = classifier

    def forward(self, image):
        return self.classifier(image).logits


class Step(torch.nn.Module):
    """A language model that takes and gives its cache as plain tensors."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, attention_mask, position_ids, past):
        from transformers import DynamicCache

        cache = DynamicCache(config=self.model.config)
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2])):
            cache.update(keys, values, layer)
        result = self.model(
            input_ids,
            attention_mask=attention_mask,
            position_ids=position_ids,
            past_key_values=cache,
            use_cache=True,
        )
        layers = result.past_key_values.layers
        return result.logits, *(part for layer in layers for part in (layer.keys, layer.values))


def download(name, path):
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download(MINILM, f"onnx/{name}.onnx"), path)


def export_classifier(module, path):
    image = torch.zeros(1, 3, 224, 224)
    torch.onnx.export(module.eval(), (image,), path, input_names=["image"], output_names=["logits"])


def export_timm(name, path):
    import timm

    export_classifier(timm.create_model(f"hf_hub:{name}", pretrained=True), path)


def export_transformers(name, path):
    from transformers import AutoModelForImageClassification

    export_classifier(Logits(AutoModelForImageClassification.from_pretrained(name)), path)


def export_decoder(name, path):
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(name)
    config, new, old = model.config, 3, 5
    names = [f"{layer}.{part}" for layer in range(config.n_layer) for part in ("key", "value")]
    past = [torch.zeros(1, config.n_head, old, config.n_embd // config.n_head) for _ in names]
    ids, mask = torch.zeros(1, new, dtype=torch.int64), torch.ones(1, old + new, dtype=torch.int64)
    torch.onnx.export(
        Step(model).eval(),
        (ids, mask, torch.arange(old, old + new)[None], past),
        path,
        input_names=["input_ids", "attention_mask", "position_ids", *(f"past.{n}" for n in names)],
        output_names=["logits", *(f"present.{n}" for n in names)],
        dynamic_shapes=({1: "new"}, {1: "total"}, {1: "new"}, [{2: "old"}] * len(names)),
    )


SOURCES = {
    "minilm": (download, "model"),
    "minilm_quantized": (download, "model_quantized"),
    "resnet18": (export_timm, "timm/resnet18.a1_in1k"),
    "resnet50": (export_transformers, "microsoft/resnet-50"),
    "vit": (export_transformers, "google/vit-base-patch16-224"),
    "distilgpt2": (export_decoder, "distilbert/distilgpt2"),
}

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for model, (fetch, source) in SOURCES.items():
        if not (folder / f"{model}.onnx").exists():
            fetch(source, folder / f"{model}.onnx")
