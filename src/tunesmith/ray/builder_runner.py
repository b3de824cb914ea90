"""The builder and the runner that `tune` takes."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

from tunesmith.database import Failure
from tunesmith.errors import ConfigError
from tunesmith.measure.builder import MAX_WORKERS
from tunesmith.ray.nodes import RESOURCES, Crew, Node, enlist
from tunesmith.reference import Reference
from tunesmith.runtime.binary import Binary, Source
from tunesmith.target import Target


class _Part:
    def __init__(self, nodes: list[Node]) -> None:
        self._crew = Crew(nodes)
        self._threads = min(node.target.threads for node in nodes)

    @property
    def slots(self) -> int:
        """How many nodes can work at once."""
        return max(len(self._crew.nodes), 1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends its processes on the nodes. The cluster lives on."""
        self._crew.close()


class RayBuilder(_Part):
    """Builds on every node of the cluster at HOST:PORT. Any CPU can build for any other."""

    def __init__(self, address: str) -> None:
        super().__init__(enlist(address))

    def build(self, sources: Iterable[Source]) -> list[Binary | Failure]:
        waiting, size = iter(sources), min(self._threads, MAX_WORKERS)
        batches = iter(lambda: list(itertools.islice(waiting, size)), [])
        with ThreadPoolExecutor(self.slots) as pool:
            return [result for results in pool.map(self._build, batches) for result in results]

    def _build(self, batch: list[Source]) -> list[Binary | Failure]:
        def attempt(sources: list[Source]) -> Any:
            return self._crew.run(lambda node: node.call("build", sources))

        return [
            attempt([source])[0] if _doubtful(result) else result
            for source, result in zip(batch, attempt(batch))
        ]


class RayRunner(_Part):
    """Checks and times one candidate on each node of the cluster at HOST:PORT.

    It uses the nodes that have `cpu`, by default the commonest. `target` is that CPU, with as many
    threads as each of them has. With `target="cuda"` it takes each GPU of the commonest model.
    """

    def __init__(
        self, address: str, *, target: str = "cpu", cpu: str | None = None, cold: bool = False
    ) -> None:
        nodes = _alike(enlist(address, cold=cold, target=target), cpu)
        super().__init__(nodes)
        self.cold = cold
        self.target = Target.from_json(nodes[0].target.as_json() | {"threads": self._threads})

    def check(self, binary: Binary, reference: Reference, limit: float) -> float | Failure:
        if (binary.target.cpu, binary.target.isa) != (self.target.cpu, self.target.isa):
            raise ConfigError(
                f"the Ray nodes have {self.target.cpu}, so their timings say nothing of "
                f"{binary.target.cpu}: leave out the target, or give the runner's"
            )
        result: float | Failure = self._run(reference, "check", binary, limit)
        return result

    def time(
        self, binaries: Sequence[Binary], reference: Reference, rounds: int, limit: float
    ) -> Sequence[Sequence[float]] | Failure:
        result: list[list[float]] | Failure = self._run(reference, "time", binaries, rounds, limit)
        return result

    def _run(self, reference: Reference, method: str, *args: object) -> Any:
        def job(node: Node) -> Any:
            if node.reference is not reference:
                node.call("prepare", reference)
                node.reference = reference
            return node.call(method, *args)

        result = self._crew.run(job)
        return self._crew.run(job) if _doubtful(result) else result


def _doubtful(result: object) -> bool:
    """Whether to try again: a worker that went down with its node is no fault of the program."""
    return isinstance(result, Failure) and result.kind in ("build", "crash")


def _alike(nodes: list[Node], cpu: str | None) -> list[Node]:
    """The nodes of one CPU or GPU. The others are dismissed."""

    def kind(node: Node) -> tuple[str, ...]:
        size = (f"{gpu.multiprocessors}sm",) if (gpu := node.target.gpu) else ()
        return node.target.cpu, node.target.isa.name, *size

    # Sorted, so that a tie goes the same way in the run that resumes this one.
    counts = Counter(sorted(kind(node) for node in nodes if cpu in (None, node.target.cpu)))
    if not counts:
        Crew(nodes).close()
        offered = ", ".join(sorted({node.target.cpu for node in nodes}))
        raise ConfigError(f"no Ray node has the CPU {cpu!r}; choose from {offered}")
    ((chosen, _),) = counts.most_common(1)
    for node in nodes:
        if kind(node) != chosen:
            part = RESOURCES[node.target.kind]
            node.dismiss(f"its {part} is {'-'.join(kind(node))}, not {'-'.join(chosen)}")
    return [node for node in nodes if kind(node) == chosen]
