"""Putting a trained model to work, by label."""
