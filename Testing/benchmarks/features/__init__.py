"""Every feature beside the library call that a user would write instead."""
