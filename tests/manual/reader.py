"""Follows a page of the manual as a reader would, by saving its files and running its commands.

A code block whose first line is a comment with a file's name is saved as that file. A block of
shell commands is run. One that starts a server leaves it running, until a later block needs it
stopped. The ports that the manual names are replaced with free ones.
"""

import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from markdown_it import MarkdownIt

from tests.servers.evald import scrape
from tests.servers.programs import Server, eventually, http_client, require

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
_INSTALLS_EVALD = re.compile("^(pip install|make) ", re.M)  # tests/packaging covers such blocks.


def code_blocks(page):
    """Returns the language and the text of each code block."""
    tokens = MarkdownIt().parse(page.read_text("utf-8"))
    return [(token.info, token.content) for token in tokens if token.type == "fence"]


class _Started(Server):
    """A server that is started with a command line from the manual."""

    def command(self):
        return self.arguments


class Reader(ExitStack):
    def __init__(self, folder, kafka=None):
        super().__init__()
        self.folder = folder
        self.evald, self.prometheus = _Started(folder, "evald"), _Started(folder, "prometheus")
        self.replacements = {
            r"(localhost|127\.0\.0\.1):9853": self.evald.address,
            r"127\.0\.0\.1:9090": self.prometheus.address,
        } | ({"localhost:9092": kafka.bootstrap} if kafka else {})

    def follow(self, page):
        """Follows the whole page, and returns what its commands print."""
        return "".join(self.steps(page))

    def steps(self, page):
        """Follows the page, and yields what each block of commands prints."""
        for language, text in code_blocks(DOCS / page):
            if file_name := re.match(r"# ([\w.]+\.(?:py|ya?ml))\n", text):
                self.save(file_name[1], text)
            elif language == "sh" and not _INSTALLS_EVALD.search(text):
                yield self.run(text)

    def save(self, name, text):
        listen = "listen: 127.0.0.1:9853\n" if name == "evald.yaml" else ""
        (self.folder / name).write_text(self.localized(text + listen))

    def localized(self, text):
        for pattern, replacement in self.replacements.items():
            text = re.sub(pattern, replacement, text)
        return text

    def run(self, commands):
        commands = self.localized(commands)
        if commands.startswith("evald run "):
            self._start(self.evald, [sys.executable, "-m", *shlex.split(commands)])
            eventually(lambda: http_client.get(f"{self.evald.url}/readyz").is_success, 120)
            return ""
        if commands.startswith("prometheus "):
            self._start(self.prometheus, [require("prometheus"), *shlex.split(commands)[1:]])
            return ""
        if re.search(r"^(evald reset|mv evald-state)", commands, re.M):
            self.stop_evald()
        return self._shell(commands)

    def stop_evald(self):
        if self.evald.process and self.evald.process.poll() is None:
            assert self.evald.stop() == 0

    def get(self, path):
        return http_client.get(f"{self.evald.url}{path}", timeout=60).raise_for_status().json()

    def scrape(self):
        return scrape(self.evald.url)

    def _start(self, server, arguments):
        server.arguments = arguments
        self.enter_context(server)

    def _shell(self, commands):
        python = shlex.quote(sys.executable)
        functions = [f'python() {{ {python} "$@"; }}', 'evald() { python -m evald "$@"; }']
        if self.evald.process:  # This stands in for `systemctl reload evald`.
            functions.append(f"systemctl() {{ kill -HUP {self.evald.process.pid}; }}")
        for program in re.findall(r"\b(jq|curl|promtool|amtool) ", commands):
            require(program)
        done = subprocess.run(
            ["bash", "-e", "-o", "pipefail", "-c", "\n".join([*functions, commands])],
            cwd=self.folder,
            env=os.environ | {"NO_PROXY": "*", "no_proxy": "*"},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, f"{commands}\n{done.stdout}\n{done.stderr}"
        return done.stdout
