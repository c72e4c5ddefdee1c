"""How one run converges: settling, switches, spectra, costs, and the report that gathers them."""
