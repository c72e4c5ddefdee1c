"""One reader a file format. Each has `read(path, key)`, which returns `Contents`."""
