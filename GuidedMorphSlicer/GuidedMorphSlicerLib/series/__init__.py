"""Corrected series and whole studies as nodes. Phases are counted from 0."""
