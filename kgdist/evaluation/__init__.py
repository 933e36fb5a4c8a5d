"""Measuring and explaining a trained model."""
