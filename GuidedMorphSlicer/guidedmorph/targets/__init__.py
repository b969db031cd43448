"""Biopsy targets on the ultrasound, with their margins. Only `carrying` imports torch."""
