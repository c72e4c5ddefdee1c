"""Users' files and named data sets, as arrays with the samples first."""
