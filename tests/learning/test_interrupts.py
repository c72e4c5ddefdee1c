"""Ctrl-C and SIGTERM, wherever they fall."""

import signal
from dataclasses import replace

import pytest

import slca_sim as slca
from slca_sim.interrupts import Terminated
from slca_sim.learning.journal import Journal
from tests.learning.test_resume import RECIPE, X, assert_same
from tests.support.interrupting import Tripwire

PLACES = (
    "samples.py:fingerprint",  # setting up
    "optimisers.py:remember",  # in an update
    "journal.py:add",  # as an update is recorded
    "reports.py:report",
    "trainingfile.py:_write_history",  # writing a checkpoint
    "amplitudes.py:fill",  # between two layers
    "output.py:finish",
    "claim.py:release",
)
SHORT = {"recipe": replace(RECIPE, reports=1), "data": X, "updates": 3, "backend": "numpy"}
UPDATES = 9


@pytest.fixture
def updates(monkeypatch):
    """A list that grows by one with each update."""
    losses = []
    add = Journal.add

    def counted(journal, **values):
        add(journal, **values)
        losses.extend([values["loss"]] if "loss" in values else [])

    monkeypatch.setattr(Journal, "add", counted)
    return losses


def test_an_interrupt_anywhere_repeats_no_update_and_gives_the_same_bits(tmp_path, updates):
    with Tripwire(PLACES).armed() as survey:
        slca.train(**SHORT, out=tmp_path / "whole.h5")
    for place in PLACES:
        at = survey.halfway(place)
        updates.clear()
        out = tmp_path / str(at) / "m.h5"
        with pytest.raises(KeyboardInterrupt), Tripwire(PLACES, at).armed():
            slca.train(**SHORT, out=out)
        assert [path.name for path in out.parent.glob("*")] in ([], ["m.checkpoint.h5"], ["m.h5"]), place
        slca.train(**SHORT, out=out, resume=True)
        assert len(updates) == UPDATES, place
        assert_same(tmp_path / "whole.h5", out)


def test_sigterm_keeps_every_update(tmp_path, updates, monkeypatch):
    add = Journal.add

    def terminated_in_the_second_update(journal, **values):
        if len(updates) == 1:
            assert signal.getsignal(signal.SIGTERM) != signal.SIG_DFL
            signal.raise_signal(signal.SIGTERM)
        add(journal, **values)

    monkeypatch.setattr(Journal, "add", terminated_in_the_second_update)
    with pytest.raises(Terminated):
        slca.train(**SHORT, out=tmp_path / "m.h5")
    assert [path.name for path in tmp_path.iterdir()] == ["m.checkpoint.h5"]
    assert len(slca.load_history(tmp_path / "m.checkpoint.h5")[0].loss) == 2
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
