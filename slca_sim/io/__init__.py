"""Run files, model files, users' data and exports."""
