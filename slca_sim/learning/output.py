"""A run's two files: the model, and the checkpoint that stands beside it until the model is whole."""

from dataclasses import replace
from pathlib import Path

from slca_sim.errors import ExistingFileError, FileError
from slca_sim.interrupts import uninterrupted
from slca_sim.storage import files
from slca_sim.storage.trainingfile import TrainingRecord, checkpoint_path, read_training, write_training


class Output:
    def __init__(self, path: Path, *, overwrite: bool, resume: bool) -> None:
        if path.is_dir():  # such as ".", which has no name to make the checkpoint's from
            raise FileError(f"out: {path} is a folder; give the name of a file")
        self.path = path
        self.checkpoint = checkpoint_path(path)
        self.has_state = False  # the checkpoint is this run's
        self.finished = False
        self._overwrite = overwrite
        self._resume = resume
        if not (overwrite or resume):
            self._protect_unfinished_run()
        files.check_target(path, overwrite or resume)
        files.check_target(self.checkpoint, overwrite=True)

    def earlier_file(self) -> Path | None:
        """What a resumed run takes up: its checkpoint, or else its finished model."""
        if self._resume and self.checkpoint.exists():
            return self.checkpoint
        if self._resume and self.path.exists() and not self._overwrite:
            return self.path
        return None

    def begin(self, earlier: TrainingRecord | None) -> None:
        """Make sure now that the model can be written in the end. A resumed run keeps its leave to overwrite."""
        if earlier and earlier.checkpoint:
            self.has_state = True
            self._overwrite |= earlier.checkpoint.overwrite
        files.check_target(self.path, self._overwrite)

    def save(self, record: TrainingRecord) -> None:
        assert record.checkpoint is not None
        checkpoint = replace(record.checkpoint, overwrite=self._overwrite)
        with uninterrupted():
            write_training(self.checkpoint, replace(record, checkpoint=checkpoint), overwrite=True)
            self.has_state = True

    def finish(self, record: TrainingRecord) -> None:
        with uninterrupted():
            write_training(self.path, record, overwrite=self._overwrite)
            self.finished = True
            self.checkpoint.unlink(missing_ok=True)

    def _protect_unfinished_run(self) -> None:
        if not self.checkpoint.exists():
            return
        # A run that stopped before its first update, say for a wrong lam, has left no work to protect.
        if any(len(history.loss) for history in read_training(self.checkpoint).histories):
            raise ExistingFileError(
                f"{self.checkpoint} holds an unfinished run. Go on with resume=True (--resume), or start afresh with "
                "overwrite=True (--overwrite)."
            )
