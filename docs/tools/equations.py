"""Turns each `math` block into MathML, which browsers draw without a script."""

from latex2mathml.converter import convert
from mkdocs.config.defaults import MkDocsConfig


def on_config(config: MkDocsConfig) -> None:
    fence = {"name": "math", "class": "equation", "format": _equation}
    config.mdx_configs["pymdownx.superfences"] = {"custom_fences": [fence]}


def _equation(latex: str, *_: object, **__: object) -> str:
    return f'<div class="equation">{convert(latex, display="block")}</div>'
