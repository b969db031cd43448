"""A gland outline from a few clicks on its edge."""
