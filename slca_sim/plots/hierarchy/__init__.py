"""What the capsules of a hierarchy stand for."""
