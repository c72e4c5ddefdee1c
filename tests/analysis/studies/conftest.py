import numpy as np
import pytest

import slca_sim as slca
from tests.support.problems import P_X, p_layer


@pytest.fixture
def study(tmp_path):
    """A function that writes a study beside problem P's model and two samples."""
    slca.save_model(p_layer(), tmp_path / "p.h5")
    np.save(tmp_path / "x.npy", [P_X, 2 * P_X])

    def write(text):
        (tmp_path / "study.toml").write_text(text, "utf-8")
        return tmp_path / "study.toml"

    return write
