"""What a network is shown of a pair, and what becomes of its answer. The prostate's own part is in `gland`."""
