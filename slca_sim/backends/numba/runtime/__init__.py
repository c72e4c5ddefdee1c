"""What kernels are made with: compiling and caching, vector instructions, bundles of arguments, and threads."""
