"""What commands say about runs, models and data: facts for --json, and the same as text."""
