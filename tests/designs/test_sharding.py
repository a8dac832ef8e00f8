import os
import socket
import subprocess
import sys
from pathlib import Path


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


def test_four_devices():
    assert _run_together([]) == [0]


def test_two_processes():
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    assert _run_together(*([address, process] for process in "01")) == [0, 0]
