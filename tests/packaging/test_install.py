"""evald as a user installs it: with no development tools, and away from the checkout."""

import json
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import httpx
import pytest

from tests.demo.command import Demo
from tests.deploy.files import VERSION
from tests.servers.evald import parse_scrape
from tests.servers.programs import require

ROOT = Path(__file__).resolve().parents[2]


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--wheel", "--outdir", folder, ROOT, cwd=folder)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def install(tmp_path_factory):
    """Replaces the evald of one fresh environment, so that its dependencies are fetched once."""
    folder = tmp_path_factory.mktemp("environment")
    venv.create(folder, symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python"]

    def install(requirement):
        run(*pip, "uninstall", "--yes", "evald", cwd=folder)
        run(
            *pip, "install", "--no-compile", "-c", ROOT / "constraints.txt", requirement, cwd=folder
        )
        return folder / "bin/evald"

    return install


def test_the_wheel_holds_every_file_of_both_packages(wheel):
    sources = {
        path.relative_to(package.parent).as_posix()
        for package in (ROOT / "daemon/evald", ROOT / "metrics_core")
        for path in package.rglob("*")
        if path.is_file() and path.suffix != ".pyc" and not path.name.startswith(".")
    }
    sources |= {f"evald/service/web/{page.relative_to(ROOT)}" for page in ROOT.glob("docs/**/*.md")}
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == sources


def test_the_wheel_runs_the_demo_and_serves_the_page(wheel, install, tmp_path):
    evald = install(wheel)
    assert "replay" in run(evald, "--help", cwd=tmp_path)
    assert run(evald, "--version", cwd=tmp_path) == f"evald, version {VERSION}\n"
    with Demo(tmp_path, program=[evald]) as demo:
        assert "<script" in httpx.get(demo.url, timeout=30).raise_for_status().text
        assert 'id="evaldcostspike"' in httpx.get(f"{demo.url}/runbook", timeout=30).text
        assert demo.scrape().value("evald_paid_pairs", monitor="payments", window="24h") > 0
        assert demo.stop() == 0


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is not a git checkout")
def test_a_git_url_installs_and_replays_a_file(install, tmp_path):
    require("git")
    evald = install(f"git+{ROOT.as_uri()}")
    (tmp_path / "scores.csv").write_text("score,label\n0.9,1\n0.2,0\n0.4,1\n0.1,0\n")
    config = {"monitors": {"model": {"predictions": {"file": "scores.csv"}}}}
    (tmp_path / "evald.yaml").write_text(json.dumps(config))

    def replay(output):
        return run(evald, "replay", "evald.yaml", "--format", output, cwd=tmp_path)

    assert parse_scrape(replay("prometheus")).value("evald_accuracy", window="all") == 0.75
    assert "<script" in replay("html")
