"""`evald demo` in a process of its own."""

import sys

from tests.servers.evald import scrape
from tests.servers.programs import Server


class Demo(Server):
    def __init__(self, folder, *arguments, program=(sys.executable, "-m", "evald")):
        super().__init__(folder, "demo")
        self._command = [*program, "demo", "--listen", self.address, *arguments]

    def command(self):
        return self._command

    def is_ready(self):
        return "Ctrl-C" in self.log

    def scrape(self):
        return scrape(self.url)
