"""Figures that say whether to trust a registration."""
