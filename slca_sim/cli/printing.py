"""How commands print their results."""

import argparse
import os
import shlex
import subprocess
from pathlib import Path

from slca_sim.storage.plain import json_text


def report(args: argparse.Namespace, facts: object, text: str) -> None:
    """Print `facts` with --json, and otherwise `text`."""
    print(json_text(facts) if args.json else text)


def shown(path: Path) -> str:
    """A path as it can be pasted into a command: short, and quoted if it must be."""
    here = Path.cwd()
    text = str(path.relative_to(here) if path.is_relative_to(here) else path)
    return subprocess.list2cmdline([text]) if os.name == "nt" else shlex.quote(text)
