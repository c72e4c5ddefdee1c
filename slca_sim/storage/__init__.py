"""The package's own files: runs, models, checkpoints and exports."""
