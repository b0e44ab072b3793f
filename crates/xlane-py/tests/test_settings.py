import subprocess
import sys

import pytest

import xlane


def test_an_argument_wins_over_its_variable(engine, monkeypatch):
    monkeypatch.setenv("XLANE_TRANSPORT", "tcp")
    with xlane.Engine() as tuned, xlane.Engine(transport="auto") as explicit:
        assert tuned.connect(engine.address).transport == "tcp"
        assert explicit.connect(engine.address).transport == "shm"


def test_a_heap_waits_for_as_long_as_its_variable_says(monkeypatch):
    monkeypatch.setenv("XLANE_HEAP_TIMEOUT", "100ms")
    with pytest.raises(xlane.TimeoutError):
        xlane.Heap(unique_id=xlane.unique_id(), rank=0, ranks=2)


@pytest.mark.parametrize("start", [xlane.Engine, xlane.Heap])
def test_a_bad_value_is_an_error(monkeypatch, start):
    monkeypatch.setenv("XLANE_PEER_TIMEOUT", "30")
    with pytest.raises(xlane.InvalidArgumentError, match='XLANE_PEER_TIMEOUT is "30"; set it to a'):
        start()


def test_a_mistyped_name_is_one_warning_that_users_see(monkeypatch):
    monkeypatch.setenv("XLANE_TREADS", "2")
    script = "import xlane\nxlane.Engine().close()\nxlane.Queue().close()"
    ended = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert "RuntimeWarning: XLANE_TREADS is not a setting" in ended.stderr
    assert ended.stderr.count("did you mean XLANE_THREADS?") == 1
