"""Grids, volumes, points and transforms: the only place that knows RAS, LPS and voxel axes."""
