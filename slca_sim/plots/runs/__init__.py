"""A run's own figures, which need no analysis.

`sample` and `samples` are indices of simulated samples, as in `run.samples`; `layer` picks one of a hierarchy.
`log_time` puts time on a logarithmic axis, from the first saved time after 0.
"""
