"""Run files: their layout, and streaming and reading them so that a killed writer loses nothing."""
