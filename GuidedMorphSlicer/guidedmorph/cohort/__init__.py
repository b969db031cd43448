"""Every pair of a manifest, on Dask."""
