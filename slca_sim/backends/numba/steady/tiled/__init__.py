"""The steady state of a convolution, tile by tile, so that the work stays in the cache and one image uses all cores."""
