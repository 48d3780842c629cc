"""The tests on published predictions cannot drop out of CI unnoticed."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]


@pytest.mark.parametrize(("ci", "verdict"), [("true", "1 error"), ("", "1 skipped")])
def test_without_the_files_they_fail_in_ci_and_are_skipped_elsewhere(tmp_path, ci, verdict):
    tests = tmp_path / "checkout" / "tests"
    tests.mkdir(parents=True)
    shutil.copy(ROOT / "tests/conftest.py", tests)
    (tests / "test_figures.py").write_text("def test_figures(shared_data): pass")
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-ra", f"--rootdir={tests}", tests],
        cwd=ROOT,
        env=os.environ | {"CI": ci},
        capture_output=True,
        text=True,
    )
    assert verdict in done.stdout
    assert "the published predictions are not in" in done.stdout
