"""Tunes one case, and times it beside its rivals. A fault may end the process that does so.

Run as `python -m benchmarks.gpu.contest SETTINGS`, with the settings in JSON.
"""

import json
import math
import sys
import time
from functools import partial
from pathlib import Path
from statistics import median

import torch

import tunesmith as ts
from benchmarks import arrays, results
from benchmarks.gpu import operators
from benchmarks.gpu.cases import CASES
from tunesmith.reference import Reference

ROUNDS = 9
# A graph holds as many calls as take this long, so that launching it counts for little.
GRAPH_SECONDS = 1e-3
MOST_CALLS = 200


class Graph:
    """Calls of a function, captured in a CUDA graph and timed by events around its replay."""

    def __init__(self, call):
        self._call = call  # It keeps the arrays that the graph uses.
        for _ in range(3):  # Libraries compile and choose their kernels on the first calls.
            call()
        self._capture(1)
        self._capture(min(math.ceil(GRAPH_SECONDS / self.seconds()), MOST_CALLS))

    def seconds(self):
        """Per call."""
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        self._graph.replay()  # The GPU is then busy while the timed one is launched.
        start.record()
        self._graph.replay()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / 1e3 / self._calls

    def _capture(self, calls):
        self._graph, self._calls = torch.cuda.CUDAGraph(), calls
        with torch.cuda.graph(self._graph):
            for _ in range(calls):
                self._call()


class Contest:
    """One case's contenders. `entry` is saved after each step, any of which may fail."""

    def __init__(self, case, save):
        self.case, self.workload, self._save = case, case.workload, save
        host = arrays.random_inputs(self.workload.inputs)
        self._reference = Reference(self.workload, inputs=host)
        self._inputs = [torch.from_numpy(array).cuda() for array in host]
        self._expected, self._graphs = None, {}
        self._bytes = sum(b.nbytes for b in self.workload.inputs + self.workload.outputs)
        self.entry = {"call": case.call, "flops": self.workload.flops, "bytes": self._bytes}
        self.entry |= {"seconds": {}, "labels": {}, "faults": {}}

    def step(self, name, add, *args):
        """Adds a contender, and times all that there are in alternation."""
        try:
            self._graphs[name] = add(*args)
            rounds = [{n: g.seconds() for n, g in self._graphs.items()} for _ in range(ROUNDS)]
            self.entry["seconds"] = {n: [each[n] for each in rounds] for n in self._graphs}
        except Exception as error:
            self._graphs.pop(name, None)
            self.entry["faults"][name] = f"{type(error).__name__}: {error}".splitlines()[0][:300]
        self._save(self.entry)

    def default(self):
        start = time.perf_counter()
        kernel = ts.compile(self.workload, target="cuda", database=None)
        self.entry["compile_seconds"] = time.perf_counter() - start
        return self._ours(kernel)

    def tuned(self, budget):
        start = time.perf_counter()
        result = ts.tune(self.workload, target="cuda", progress=False, **budget)
        self.entry["tuning"] = {
            "trials": result.trials,
            "failures": result.failures,
            "seconds": time.perf_counter() - start,
        }
        return self._ours(result.kernel)

    def copy(self):
        """A copy that moves as many bytes as the workload must."""
        source = self._inputs[0].new_empty((-(-self._bytes // 8),), dtype=torch.float32)
        return Graph(partial(torch.empty_like(source).copy_, source))

    def rival(self, name, prepare):
        """The fastest of PyTorch's ways that is right, each passed through `prepare`."""
        graphs, fault = {}, None
        for label, function, arguments in operators.variants(self.case, self._inputs):
            call = partial(prepare(function), *arguments)
            found = call().cpu().numpy()
            if self._expected is None:  # None of ours was right, so the reference must judge.
                fault = self._reference.mismatch(0, [found.copy()])
            else:
                fault = arrays.mismatch(found, self._expected)
            if not fault:
                graphs[label] = Graph(call)
        if not graphs:
            raise ValueError(f"it is wrong: {fault}")
        best = min(graphs, key=lambda label: median(graphs[label].seconds() for _ in range(3)))
        self.entry["labels"][name] = best
        return graphs[best]

    def _ours(self, kernel):
        out = kernel(*self._inputs)
        found = out.cpu().numpy()
        if fault := self._reference.mismatch(0, [found]):
            raise ValueError(f"it is wrong: {fault}")
        self._expected = found
        return Graph(partial(kernel, *self._inputs, out=out))


def run(case, save, budget, compiler=torch.compile):
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    with torch.no_grad():
        contest = Contest(case, save)
        contest.entry["torch"] = torch.__version__
        contest.step("default", contest.default)
        contest.step("torch", contest.rival, "torch", lambda function: function)
        contest.step("copy", contest.copy)
        contest.step("ours", contest.tuned, budget)
        contest.step("compiled", contest.rival, "compiled", partial(compiler, dynamic=False))


def main(name, path, budget):
    def save(entry):
        results.save(Path(path), results.load(Path(path)) | {name: entry})

    run(CASES[name], save, budget)


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
