import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import pytest
import stand_in

from tunesmith.cli import main
from tunesmith.errors import ConfigError
from tunesmith.ray import RayBuilder, RayRunner, connection

TUNE = ["tune", "matmul", "m=4", "n=4", "k=4", "--ray"]


def alive_in(session):
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            state, _, _, its_session = stat.read_text().rpartition(")")[2].split()[:4]
            if int(its_session) == session and state != "Z":
                found.append(int(stat.parent.name))
    return found


def test_tuning_on_two_nodes_of_which_one_dies():
    # pytest's own folders are too deep for the names of Ray's sockets.
    with tempfile.TemporaryDirectory() as folder, open(Path(folder, "log"), "w+") as log:
        env = {name: text for name, text in os.environ.items() if not name.startswith("RAY_")}
        if stand_in.available():
            env |= stand_in.environment(capabilities=(86, 86)) | {"CUDA_VISIBLE_DEVICES": "0,1"}
        scenario = subprocess.Popen(
            [sys.executable, Path(__file__).with_name("scenario.py")],
            cwd=folder,
            env=env | {"HOME": folder, "RAY_TMPDIR": folder},
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            status, deadline = scenario.wait(400), time.monotonic() + 30
            while alive_in(scenario.pid) and time.monotonic() < deadline:
                time.sleep(0.1)
        finally:
            for pid in (left := alive_in(scenario.pid)):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            print(Path(log.name).read_text())
        assert (status, left) == (0, [])


@pytest.fixture
def reserved():
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        yield port, f"127.0.0.1:{port.getsockname()[1]}"


def test_no_cluster_at_the_address_is_one_line(reserved, capsys, monkeypatch):
    monkeypatch.setattr(connection, "ANSWER_SECONDS", 0.5)
    assert main([*TUNE, reserved[1]]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert f"there is no Ray cluster at {reserved[1]}" in line


def test_a_server_that_says_nothing_is_no_cluster(reserved, monkeypatch):
    monkeypatch.setattr(connection, "ANSWER_SECONDS", 0.1)
    reserved[0].listen()
    with pytest.raises(ConfigError, match=r"no Ray cluster.*timed out"):
        RayRunner(reserved[1])


def test_another_kind_of_server_is_no_cluster(reserved):
    def answer():
        with reserved[0].accept()[0] as client:
            client.recv(100)
            client.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    reserved[0].listen()
    threading.Thread(target=answer, daemon=True).start()
    with pytest.raises(ConfigError, match="something else answers"):
        RayBuilder(reserved[1])


@pytest.mark.parametrize("address", ["", "local", "127.0.0.1", "127.0.0.1:99999", None])
def test_an_address_is_a_host_and_a_port(address):
    with pytest.raises(ConfigError, match="HOST:PORT"):
        RayRunner(address)


def test_without_the_extra_only_the_option_needs_ray(reserved, tmp_path):
    script = (
        "import sys; sys.modules['ray'] = None\n"
        "import tunesmith, tunesmith.cli\n"
        "sys.exit(tunesmith.cli.main(sys.argv[1:]))"
    )
    command = [sys.executable, "-c", script, *TUNE, reserved[1]]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert ended.stderr.startswith("tunesmith: error: --ray needs `pip install tunesmith[ray]`")
