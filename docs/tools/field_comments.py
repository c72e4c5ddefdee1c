"""Takes the comment after a field, `gap: np.ndarray  # (samples,)`, for that field's docstring."""

import griffe


class FieldComments(griffe.Extension):
    def on_attribute_instance(self, *, attr: griffe.Attribute, **_: object) -> None:
        comment = attr.source.partition("  # ")[2].partition("\n")[0]
        if comment and attr.docstring is None:
            attr.docstring = griffe.Docstring(comment, parent=attr)
