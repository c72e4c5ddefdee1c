"""Takes the comment after a field, `gap: np.ndarray  # (samples,)`, for that field's docstring."""

import re

import griffe

# A comment is plain text, apart from what it has in backticks.
CODE_OR_MARKUP = re.compile(r"(`[^`]*`)|[*\[]")


class FieldComments(griffe.Extension):
    def on_attribute_instance(self, *, attr: griffe.Attribute, **_: object) -> None:
        comment = attr.source.partition("  # ")[2].partition("\n")[0]
        if comment and attr.docstring is None:
            escaped = CODE_OR_MARKUP.sub(lambda match: match[1] or "\\" + match[0], comment)
            attr.docstring = griffe.Docstring(escaped, parent=attr)
