"""Figures. Each function takes data and, where it draws one panel, an optional `ax`, and returns the Figure."""

from slca_sim.plots.style import save_figure

__all__ = [
    "save_figure",
]
