"""The `--ray` option, which is all that makes the command line import Ray."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from tunesmith.cli.config import Config
from tunesmith.errors import ConfigError


@contextlib.contextmanager
def on_cluster(config: Config, address: str | None) -> Iterator[Config]:
    """The config with a builder and a runner on the cluster, and with its nodes' target."""
    if address is None:
        yield config
        return
    try:
        from tunesmith.ray import RayBuilder, RayRunner
    except ModuleNotFoundError as error:
        raise ConfigError(f"--ray needs `pip install tunesmith[ray]`: {error}") from None
    cpu, cold = config.target.get("cpu"), config.options.get("cold", False)
    name = config.target.get("name", "cpu")
    with (
        RayRunner(address, target=name, cpu=cpu, cold=cold) as runner,
        RayBuilder(address) as builder,
    ):
        if name == "cpu":
            target = {"cpu": runner.target.cpu, "threads": runner.target.threads} | config.target
        else:
            target = config.target | {"name": runner.target}
        parts = {"builder": builder, "runner": runner}
        yield replace(config, options=config.options | parts, target=target)
