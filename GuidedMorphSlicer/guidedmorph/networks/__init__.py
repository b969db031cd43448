"""The papers' networks. Only `model.py` may be imported without torch and MONAI."""
