import fcntl
import hashlib
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.servers.programs import require

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def transform():
    """Runs query results through Grafana's transformations, installed once outside the tree."""
    node, npm = require("node"), require("npm")
    digest = hashlib.sha256((HERE / "package.json").read_bytes()).hexdigest()[:12]
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = cache / "evald-tests" / f"grafana-{digest}"
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "installed").exists():
            shutil.copy(HERE / "package.json", folder)
            quiet = ["--no-package-lock", "--ignore-scripts", "--no-audit", "--no-fund"]
            subprocess.run([npm, "install", *quiet], cwd=folder, check=True)
            (folder / "installed").touch()

    def run(jobs):
        environment = os.environ | {"NODE_PATH": str(folder / "node_modules")}
        command = [node, HERE / "transform.cjs"]
        return json.loads(
            subprocess.check_output(command, input=json.dumps(jobs).encode(), env=environment)
        )

    return run
