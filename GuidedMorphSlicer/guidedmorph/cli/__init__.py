"""The `guidedmorph` command."""
