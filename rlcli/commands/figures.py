"""Scores as people read them."""


def figure(value: float) -> str:
    """At least three significant digits, whether returns are near 0.01 or 10,000."""
    return f"{value:,.1f}" if 10 <= abs(value) < 1e12 else f"{value:.3g}"
