"""What a model's codes are good for: probes, clustering and robustness."""
