"""Stand-ins for the slow and noisy parts, so that tests of the loop are quick and exact."""

import math
import random
from types import SimpleNamespace

from tunesmith import te
from tunesmith.database import Failure
from tunesmith.ir.workload import Workload
from tunesmith.runtime import Binary
from tunesmith.runtime.build import emit_source
from tunesmith.schedule import Schedule
from tunesmith.target import Target
from tunesmith.tuning import tune

TARGET = Target(threads=1)


def doubling(length=1000):
    a = te.placeholder((length,), "float32", name="A")
    return Workload([a, te.compute((length,), lambda i: a[i] * 2, name="B")], name="double")


WORKLOAD = doubling()


def split_by(factor, workload=WORKLOAD, target=TARGET):
    """Each factor gives a program of its own."""
    schedule = Schedule(workload, target=target)
    (loop,) = schedule.get_loops("B")
    schedule.split(loop, [None, factor])
    return schedule


def program(factor):
    return emit_source(split_by(factor)).program


class Listed:
    """A strategy that proposes these traces or split factors in order, four to a round."""

    reason = "the list has ended"

    def __init__(self, items):
        self.traces = [split_by(item).trace if isinstance(item, int) else item for item in items]
        self.told = []

    def start(self, task, records, rng):
        self.rng = rng
        known = {record.trace for record in records}
        self.waiting = [trace for trace in self.traces if trace not in known]
        return self

    def propose(self, limit):
        count = min(limit, 4)
        chosen, self.waiting = self.waiting[:count], self.waiting[count:]
        return [SimpleNamespace(trace=trace, predicted=None) for trace in chosen]

    def update(self, records):
        self.told += records


def label(name):
    """A binary with no code, which a `Machine` knows by this name."""
    return Binary(b"", name, (), (), 0, TARGET)


class Labeller:
    """A builder that compiles nothing."""

    def build(self, sources):
        return [label(source.program) for source in sources]


class Machine:
    """A runner whose kernels take the listed seconds, or fail as listed, on an unsteady machine."""

    def __init__(self, seconds, *, drift=0.0, noise=0.0, spikes=0.0, seed=0):
        self.seconds = {program(k) if isinstance(k, int) else k: v for k, v in seconds.items()}
        self.drift, self.noise, self.spikes = drift, noise, spikes
        self.rng = random.Random(seed)
        self.checked, self.limits, self.samples = [], [], []

    def check(self, binary, reference, limit):
        self.checked.append(binary.llvm_ir)
        self.limits.append(limit)
        return self.seconds.get(binary.llvm_ir, 1e-3)

    def time(self, binaries, reference, rounds, limit):
        for binary in binaries:
            if isinstance(failure := self.seconds.get(binary.llvm_ir), Failure):
                return failure
        return list(zip(*([self.sample(b.llvm_ir) for b in binaries] for _ in range(rounds))))

    def sample(self, name):
        self.samples.append(name)
        drift = 1 + self.drift * math.sin(len(self.samples) / 150)
        spike = 3 if self.rng.random() < self.spikes else 1
        noise = math.exp(self.rng.gauss(0, self.noise))
        return self.seconds.get(name, 1e-3) * drift * spike * noise


def simulate(items, database, runner=None, **options):
    """Tunes `WORKLOAD` over a list of candidates."""
    defaults = {"strategy": Listed(items), "builder": Labeller(), "progress": False}
    runner = runner or Machine({})
    return tune(WORKLOAD, database=database, target=TARGET, runner=runner, **(defaults | options))
