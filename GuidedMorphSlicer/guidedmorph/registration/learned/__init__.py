"""Breast models: what a network is shown of a pair, and what becomes of its answer. Importing one loads MONAI."""
