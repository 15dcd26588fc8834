"""The real `wiresum serve`, on loopback."""

import json
import re
import select
import signal
import socket
import subprocess
import urllib.request

from support.command import DEADLINE


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Served:
    """One `wiresum serve --json`, once it is ready. It has the keys of its line as attributes."""

    def __init__(self, command, *arguments, **options):
        self._command = command
        self._metrics = f"127.0.0.1:{free_port()}"
        self._log = command.folder / f"{self._metrics}.log"
        with self._log.open("w") as log:
            self.process = command.start(
                "serve", *arguments, "--metrics", self._metrics, "--json", stderr=log, **options
            )
        assert select.select([self.process.stdout], [], [], DEADLINE)[0], self.log()
        line = self.process.stdout.readline()
        assert line, self.log()
        vars(self).update(json.loads(line))

    def join(self, *arguments, env=None):
        return Served(self._command, "--join", *arguments, env=self.as_operator() | (env or {}))

    def as_operator(self):
        return {"WIRESUM_CONTROLLER": self.operator}

    def log(self):
        return self._log.read_text()

    def metrics(self):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://{self._metrics}/metrics", timeout=DEADLINE) as response:
            return response.read().decode()

    def drops(self):
        """Those of its first server, by cause."""
        pattern = rf'wiresum_server_drops_total{{cause="(\w+)",switch="{self.servers[0]["name"]}"}}'
        return {cause: float(n) for cause, n in re.findall(rf"{pattern} (\S+)", self.metrics())}

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        try:
            return self.process.wait(DEADLINE)
        except subprocess.TimeoutExpired:
            self.process.kill()
            raise
