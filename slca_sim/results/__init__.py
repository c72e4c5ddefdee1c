"""What a simulation gives back, wherever its rows are kept."""
