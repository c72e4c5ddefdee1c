"""The package's exceptions and its warning. A message starts with the argument or file at fault."""


class SlcaError(Exception):
    """The root of every exception that the package raises on purpose."""


class ArgumentError(SlcaError, ValueError):
    """An argument has a value, type or shape that can't be used."""


class FileError(SlcaError, OSError):
    """A file can't be found, read or written."""


class FileContentError(FileError, ValueError):
    """A file is damaged, ambiguous or of the wrong kind."""


class MissingFileError(FileError, FileNotFoundError):
    """A file or folder does not exist."""


class ExistingFileError(FileError, FileExistsError):
    """Writing would replace a file without leave to do so."""


class NotRecordedError(SlcaError, AttributeError):
    """A run holds neither a variable nor what it follows from."""


class BackendError(SlcaError, RuntimeError):
    """A back end or an optional package is not available on this machine."""


class ResourceError(SlcaError, RuntimeError):
    """The work would not fit in memory or on the disk."""


class DivergenceError(SlcaError, RuntimeError):
    """An integration or a training run went unstable."""


class SlcaWarning(UserWarning):
    """A result came back, but it may not be what was asked for."""
