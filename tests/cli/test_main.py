import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import slca_sim as slca
from slca_sim.cli.commands import info
from slca_sim.cli.parsing import COMMANDS, load_command, parser_of
from slca_sim.storage.plain import json_text

ROOT = Path(__file__).parents[2]


def python(*words, **options):
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | options.pop("env", {})
    return subprocess.run([sys.executable, *words], env=environment, text=True, stderr=subprocess.PIPE, **options)


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help_with_examples(shell, command):
    assert command in shell.ok("--help")
    assert f"examples:\n  slca {command}" in shell.ok(f"{command} --help")


def test_every_example_in_the_help_parses():
    texts = [load_command(name).EXAMPLES for name in COMMANDS]
    lines = re.findall(r"^ *slca ([a-z].*?)(?:  .*)?$", "\n".join(texts).replace("\\\n", " "), re.MULTILINE)
    assert len(lines) > 2 * len(COMMANDS)
    for line in lines:
        command, *words = shlex.split(line.partition(" > ")[0], comments=True)
        parser_of(command).parse_args(words)


def test_version(shell):
    assert shell.ok("--version") == f"slca_sim {slca.__version__}\n"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("simualte", "Did you mean simulate?"),
        ("simulate p.h5 x.npy --out r.h5 --t_end 3", "Did you mean --t-end?"),
        ("simulate p.h5 x.npy", "--out"),
        ("info missing.h5", "missing.h5: no such file"),
    ],
)
def test_a_mistake_gets_one_line(shell, line, message):
    shell.refuses(line, message)


def test_a_warning_is_one_plain_line(shell):
    status, out, err = shell("simulate p.h5 x.npy --out r.h5 --max-steps 2 --backend numpy")
    assert status == 0 and "3 capped" in out
    assert err.startswith("slca simulate: warning: max_steps") and err.count("\n") == 1


def test_ctrl_c_prints_the_notes(shell, monkeypatch):
    def interrupted(args):
        interrupt = KeyboardInterrupt()
        interrupt.add_note("The rows are safe.")
        raise interrupt

    monkeypatch.setattr(info, "run", interrupted)
    assert shell("info") == (130, "", "slca info: interrupted. The rows are safe.\n")


def test_a_closed_pipe_ends_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    done = python("-m", "slca_sim", "info", "digits", stdout=writer)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, "")


def test_only_the_chosen_command_is_imported():
    code = "import sys; from slca_sim.cli import main; main(['export', '--help']); print(*sys.modules)"
    loaded = set(python("-c", code, stdout=subprocess.PIPE).stdout.split())
    assert "slca_sim.cli.commands.export" in loaded
    assert not loaded & {"slca_sim.cli.commands.plot", "matplotlib", "numba", "sklearn"}


def test_plotting_needs_no_home_display_or_unicode(shell):
    # Nothing can be made inside a file, whoever runs the test.
    nowhere = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "MPLCONFIGDIR"), os.path.abspath("x.npy/no"))
    env = nowhere | {"MPLBACKEND": "module://missing", "PYTHONIOENCODING": "ascii"}
    done = python("-m", "slca_sim", "plot", "p.h5", "--out", "σ.png", env=env, stdout=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (0, "")
    assert Path("σ.png").read_bytes().startswith(b"\x89PNG")


def test_json_is_strict():
    value = {np.int64(1): np.array([np.nan, np.inf, 0.5]), "path": Path("a"), "link": slca.Link(), "no": np.False_}
    text = "".join(json_text(value).split())
    assert text.startswith('{"1":[null,null,0.5],"path":"a","link":{"pool":1,') and text.endswith('"no":false}')
