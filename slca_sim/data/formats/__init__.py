"""The readers of file formats. A new format is one module here and one entry in `known.FORMATS`."""
