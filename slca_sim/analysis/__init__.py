"""What a run or a code means."""
