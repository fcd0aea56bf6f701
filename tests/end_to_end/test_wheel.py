"""The wheel holds all that the product needs, away from the checkout."""

import os
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest
from hatchling.builders.wheel import WheelBuilder


@pytest.mark.slow
def test_the_demo_runs_from_a_wheel_on_a_machine_with_no_server(tmp_path):
    builder = WheelBuilder(str(Path(__file__).parents[2]))
    (wheel,) = builder.build(directory=str(tmp_path), versions=["standard"])
    ZipFile(wheel).extractall(tmp_path / "site")
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site"), "PATH": str(tmp_path)}

    def python(*arguments):
        command = [sys.executable, *arguments]
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    assert str(tmp_path) in python("-c", "import cutscore; print(cutscore.__file__)").stdout
    demo = python("-m", "cutscore_workers", "demo")
    assert demo.returncode == 0, demo.stderr
    assert "300 of 300 decisions are as simulated" in demo.stdout
    assert "nothing was kept" in (demo.stdout + demo.stderr).lower()
