import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.designs.sharded_checks import CHECKS


def _run_together(*argument_lists):
    # A proxy would otherwise be asked to reach the loopback address.
    env = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    command = [sys.executable, "-m", "tests.designs.sharded_checks"]
    root = Path(__file__).parents[2]
    processes = [subprocess.Popen([*command, *args], cwd=root, env=env) for args in argument_lists]
    try:
        return [process.wait(timeout=240) for process in processes]
    finally:
        for process in processes:
            process.kill()


@pytest.mark.parametrize("name", CHECKS)
def test_four_devices(name):
    assert _run_together([name]) == [0]


def test_two_processes():
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    assert _run_together(*(["tall by rows", address, process] for process in "01")) == [0, 0]
