"""What each purpose gives the training loop."""
