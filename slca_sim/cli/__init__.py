"""The `slca` command.

A command is a module in `commands/` with `configure(parser)` and `run(args)`, and a line in `parsing.COMMANDS`. Its
docstring opens its `--help`, and its `EXAMPLES` closes it. Only the chosen command is imported.
"""

from slca_sim.cli.running import main

__all__ = ["main"]
