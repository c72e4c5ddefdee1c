import json

import numpy as np
import pytest

import slca_sim as slca
from slca_sim.cli import main
from tests.support.problems import P_X, p_layer


class Shell:
    """Runs command lines in this process."""

    def __init__(self, capsys):
        self.capsys = capsys

    def __call__(self, line):
        status = main(line.split() if isinstance(line, str) else line)
        return status, *self.capsys.readouterr()

    def ok(self, line):
        status, out, err = self(line)
        assert (status, err) == (0, "")
        return out

    def json(self, line):
        return json.loads(self.ok(f"{line} --json"), parse_constant=pytest.fail)

    def refuses(self, line, message):
        status, out, err = self(line)
        assert status in (1, 2) and out == ""
        assert message in err and err.count("\n") == 1


@pytest.fixture
def shell(tmp_path, monkeypatch, capsys):
    """In a folder with problem P as p.h5, and as x.npy its input times 1, 2 and 3."""
    monkeypatch.chdir(tmp_path)
    slca.save_model(p_layer(), "p.h5")
    np.save("x.npy", np.outer([1, 2, 3], P_X))
    return Shell(capsys)
