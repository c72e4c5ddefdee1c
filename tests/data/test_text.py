"""Tables and TOML files share one way from bytes to text."""

import pytest

from slca_sim.errors import FileContentError
from slca_sim.storage.text import read_text
from slca_sim.storage.tomlfile import read_toml

UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]


@pytest.mark.parametrize("encoding", [*UNICODE, "cp1252"])
@pytest.mark.parametrize("text", ["1", "°C\n-9", "–\n-7.96\n", 'label\t€\nMüller\t"5.7"\n', "1;2\n" * 2000 + "é;3"])
def test_short_or_numeric_text_keeps_its_letters(tmp_path, text, encoding):
    (tmp_path / "a.txt").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "a.txt") == text


@pytest.mark.parametrize("encoding", UNICODE)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_toml_with_any_line_ending(tmp_path, encoding, newline):
    (tmp_path / "a.toml").write_bytes(newline.join(["# σ", "a = '猫'", "[b]", "c = 1"]).encode(encoding))
    assert read_toml(tmp_path / "a.toml") == {"a": "猫", "b": {"c": 1}}


@pytest.mark.parametrize("text", ["a = " + "9" * 5000, "a = " + "[" * 5000, "a." * 1100 + "a = 1"], ids=len)
def test_toml_beyond_what_python_parses(tmp_path, text):
    (tmp_path / "a.toml").write_text(text)
    with pytest.raises(FileContentError, match="a.toml is not valid TOML"):
        read_toml(tmp_path / "a.toml")


def test_an_empty_file_is_empty_text(tmp_path):
    (tmp_path / "a.toml").touch()
    assert read_toml(tmp_path / "a.toml") == {}


def test_utf_16_that_is_cut_within_a_letter(tmp_path):
    (tmp_path / "a.txt").write_bytes("1,2\n3,4".encode("utf-16")[:-1])
    with pytest.raises(FileContentError, match="not text"):
        read_text(tmp_path / "a.txt")
