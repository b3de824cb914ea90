"""The benchmark's inputs, and both runtimes as functions of them. Each is imported when needed."""

import numpy as np

THREADS = 2
# The sizes of each model's one figure.
SIZES = {
    "minilm": {"batch_size": 1, "sequence_length": 128},
    "resnet18": None,
    "resnet50": None,
    "vit": None,
    "minilm_quantized": {"batch_size": 1, "sequence_length": 128},
    "distilgpt2": {"new": 1, "old": 32, "total": 33},
}
GPT2_CACHE = [f"past.{layer}.{part}" for layer in range(6) for part in ("key", "value")]


def inputs_of(name, seed=0, **sizes):
    rng, sizes = np.random.default_rng(seed), sizes or SIZES[name]
    if name == "distilgpt2":
        cache = [rng.standard_normal((1, 12, sizes["old"], 64), "float32") for _ in GPT2_CACHE]
        return decoder_inputs(rng.integers(0, 50000, sizes["new"]), cache)
    if not sizes:
        return {"image": rng.standard_normal((1, 3, 224, 224), "float32")}
    ids = rng.integers(1000, 30000, (sizes["batch_size"], sizes["sequence_length"]))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}


def decoder_inputs(tokens, cache):
    old, new = cache[0].shape[2], len(tokens)
    return {
        "input_ids": np.array([tokens], "int64"),
        "attention_mask": np.ones((1, old + new), "int64"),
        "position_ids": np.arange(old, old + new)[None],
        **dict(zip(GPT2_CACHE, cache)),
    }


def generate(run, prompt, count):
    """Greedy tokens, from a cache that starts empty."""
    tokens, cache = [], [np.zeros((1, 12, 0, 64), "float32")] * len(GPT2_CACHE)
    for _ in range(count):
        logits, *cache = run(decoder_inputs(tokens[-1:] or prompt, cache))
        tokens.append(int(logits[0, -1].argmax()))
    return tokens


def as_function(model):
    def run(inputs):
        outputs = model(**inputs)
        return outputs if isinstance(outputs, tuple) else (outputs,)

    return run


def compiled(path, database=None):
    import tunesmith as ts

    ts.set_num_threads(THREADS)
    return ts.compile(ts.from_onnx(path), database=database, target=ts.Target(threads=THREADS))


def exported(path):
    import tunesmith as ts

    ts.set_num_threads(THREADS)
    return as_function(ts.load(path))


def onnx_runtime(path):
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    settings.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(str(path), settings, ["CPUExecutionProvider"])
    return lambda inputs: session.run(None, inputs)
