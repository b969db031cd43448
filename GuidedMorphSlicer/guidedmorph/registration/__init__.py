"""The solver: from a pair of volumes to a transform. It needs only torch, NumPy and SciPy."""
