"""The part of plotly.js that a page needs.

Plotly's Python package has only the full bundle, with maps and 3D, and a browser takes over a second to load that.
The bundle lists each module after those that it uses. It starts with the core, which draws lines and markers, so
whatever follows the core can go.
"""

import re

BUNDLE = re.compile(
    r'(?P<licence>/\*\*.*?\*/).*?"use strict";var Plotly=\(\(\)=>\{(?P<modules>.*)'
    r"\{var (?P<index>[\w$]+)=(?P<core>[\w$]+)\(\);(?P=index)\.register\(\[.*?\}\)\(\);\n"
    r"(?P<notices>/\*.*\*/)",
    re.DOTALL,
)


def core_of(bundle: str) -> str:
    """A script that defines `Plotly`, with scatter charts only. A bundle of another layout is kept whole."""
    parts = BUNDLE.match(bundle)
    if not parts:
        return bundle
    # A module is `var name=define(…);`, and calling it gives its exports.
    core = parts["core"]
    until_next = rf"var {re.escape(core)}=(?P<define>[\w$]+)\(.*?\}}\);(?=var [\w$]+=(?P=define)\()"
    module = re.search(until_next, parts["modules"], re.DOTALL)
    if not module:
        return bundle
    kept = parts["modules"][: module.end()]
    return f'{parts["licence"]}\n"use strict";var Plotly=(function(){{{kept}return {core}()}})();\n{parts["notices"]}'
