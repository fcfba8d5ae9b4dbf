import json
import os
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

BIN = os.environ["CLOSEDTS_BIN"]


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.002)
    return result


def free_udp_ports():
    """Two that differ, since both are held at once."""
    with socket.socket(type=socket.SOCK_DGRAM) as one, socket.socket(type=socket.SOCK_DGRAM) as two:
        for probe in (one, two):
            probe.bind(("127.0.0.1", 0))
        return one.getsockname()[1], two.getsockname()[1]


class Sidecars:
    def __init__(self, folder):
        self.folder, self.processes = folder, {}
        subprocess.run([BIN, "init", folder, "--nodes", "2"], check=True, capture_output=True)
        ports = {f":740{node}": f":{port}" for node, port in enumerate(free_udp_ports(), 1)}
        ports |= {f":940{node}": ":0" for node in (1, 2)}
        for config in folder.glob("*.toml"):
            text = config.read_text()
            for default, free in ports.items():
                text = text.replace(default + '"', free + '"')
            config.write_text(f'interval = "10ms"\n{text}[policies.regional]\nlag = "100ms"\n')

    def start(self, node):
        command = [BIN, "run", "--supervised", "--config", self.folder / f"node-{node}.toml"]
        with open(self.folder / f"{node}.log", "a") as log:
            self.processes[node] = subprocess.Popen(command, stdin=subprocess.PIPE, stderr=log)
        eventually(lambda: self.processes[node].poll() is not None or self.ask(node, "status"))
        assert self.processes[node].poll() is None, self.log(node)

    def kill(self, node):
        with self.processes.pop(node) as process:
            process.kill()

    def ask(self, node, *args):
        command = [BIN, *args, "--json", "--socket", self.folder / f"node-{node}.sock"]
        return json.loads(subprocess.run(command, capture_output=True).stdout or "null")

    def log(self, node):
        return (self.folder / f"{node}.log").read_text()


@pytest.fixture
def sidecars():
    with tempfile.TemporaryDirectory() as folder:
        sidecars = Sidecars(Path(folder))
        try:
            for node in (1, 2):
                sidecars.start(node)
            yield sidecars
        finally:
            for node in list(sidecars.processes):
                sidecars.kill(node)
