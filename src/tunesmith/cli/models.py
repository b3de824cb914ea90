"""What `tune`, `replay` and `export` do when WHAT is a model."""

from __future__ import annotations

import argparse
import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from tunesmith.cli import export
from tunesmith.cli.cluster import on_cluster
from tunesmith.cli.config import Config
from tunesmith.cli.options import configured
from tunesmith.cli.peer import beside_onnx_runtime
from tunesmith.cli.tune import INTERRUPTED
from tunesmith.database.base import summary
from tunesmith.errors import ConfigError
from tunesmith.model.compiling import compile_model
from tunesmith.model.model import Model, from_onnx
from tunesmith.model.samples import sample_calls
from tunesmith.model.tuning import tune_model
from tunesmith.runtime.compiled_model import CompiledModel
from tunesmith.runtime.files import write_file
from tunesmith.targets.cpu.backend import set_num_threads
from tunesmith.targets.cpu.c_export.model import model_header, model_object
from tunesmith.tuning.progress import duration


def run_tune(options: argparse.Namespace) -> int:
    """Tunes a model's workloads on one budget, and prints each one's time."""
    out, model = sys.stdout, from_onnx(options.what)  # Ray prints there when a node dies.
    with redirect_stdout(sys.stderr), on_cluster(configured(options), options.ray) as config:
        target = config.machine()
        result = tune_model(model, target=target, **config.options)
    rows = [
        (summary(workload), model.workloads[workload], each and each.latency, each and each.trials)
        for workload, each in result.results.items()
    ]
    if options.json:
        names = "latency", "trials", "new_trials", "failures", "reason", "message", "timings"
        kernels = [dict(zip(("workload", "calls", "latency", "trials"), row)) for row in rows]
        data = {"model": model.name, "target": target.as_json(), "kernels": kernels}
        print(json.dumps(data | {name: getattr(result, name) for name in names}), file=out)
    else:
        counts = f"{result.trials} ({result.new_trials} new, {result.failures} failed)"
        facts = {
            "target": target.key,
            "kernels": f"{duration(result.latency)} in all, each timed alone",
            "trials": f"{counts}: {result.message}",
        }
        print(_table(model, facts), f"{'time':>10} {'calls':>6} {'trials':>7}", sep="\n", file=out)
        for text, calls, latency, trials in sorted(rows, key=lambda row: -row[1] * (row[2] or 0)):
            time = duration(latency) if latency else "failed"
            print(f"{time:>10} {calls:6} {trials or 0:7}  {text}", file=out)
    return INTERRUPTED if result.reason == "interrupted" else int(None in result.results.values())


def run_replay(options: argparse.Namespace) -> int:
    """Times the whole model and each kernel in it, beside ONNX Runtime if that is installed."""
    if options.show:
        raise ConfigError("--show is for one workload; `tunesmith report` shows a model's")
    model, config = from_onnx(options.what), configured(options)
    compiled, target = _compiled(model, config), config.machine()
    if not target.gpu:
        set_num_threads(target.threads)
    for sizes, inputs in sample_calls(model, compiled, config.options.get("sizes")):
        timing, profile = (
            beside_onnx_runtime(options.what, compiled, inputs),
            compiled.profile(*inputs),
        )
        if options.json:
            data = {"model": model.name, "target": target.as_json(), "sizes": sizes}
            kernels = [kernel._asdict() for kernel in profile]
            print(json.dumps(data | timing._asdict() | {"kernels": kernels}))
            continue
        facts = {"target": target.key, "sizes": " ".join(f"{n}={v}" for n, v in sizes.items())}
        facts["model"] = duration(timing.latency)
        if peer := timing.onnx_runtime:
            facts["ONNX Runtime"] = duration(peer["latency"])
            facts["speed"] = f"{peer['speedup']:.2f}x its, side by side on the same threads"
            facts["outputs"] = f"within {peer['difference']:.1e} of its, relative to the largest"
        print(_table(model, facts), profile, sep="\n")
    return 0


def run_export(options: argparse.Namespace) -> int:
    """Writes the model for `load`, and a CPU's for C."""
    model = from_onnx(options.what)
    name = export.checked_name(options.name, model.name, "model")
    compiled = _compiled(model, configured(options), require=options.require)
    paths = [str(Path(options.output, name + suffix)) for suffix in (".tsk", ".o", ".h")]
    compiled.export(paths[0])
    if compiled.target.gpu:  # Only Python can launch it.
        del paths[1:]
    else:
        write_file(paths[1], model_object(compiled.program, name))
        write_file(paths[2], model_header(compiled.program, name).encode())
    if options.json:
        data = {"model": model.name, "target": compiled.target.as_json(), "origin": compiled.origin}
        function = None if compiled.target.gpu else f"ts_{name}"
        print(json.dumps(data | {"function": function, "files": paths}))
    else:
        origins = [part.origin for part in compiled.program.parts]
        tally = ", ".join(f"{origins.count(each)} {each}" for each in sorted(set(origins))[::-1])
        facts = {"target": compiled.target.key, "kernels": tally, "wrote": ", ".join(paths)}
        print(_table(model, facts))
    return 0


COMMANDS = {"tune": run_tune, "replay": run_replay, "export": run_export}


def _compiled(model: Model, config: Config, **options: Any) -> CompiledModel:
    options |= {
        name: value for name, value in config.options.items() if name in ("database", "sizes")
    }
    return compile_model(model, target=config.machine(), **options)


def _table(model: Model, facts: dict[str, str]) -> str:
    width = max(map(len, facts)) + 2
    return "\n".join([model.name, *(f"  {n:{width}}{text}" for n, text in facts.items() if text)])
