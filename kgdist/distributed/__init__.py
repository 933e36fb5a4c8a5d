"""Starts the worker processes and Ray, and lets the workers talk to each other. It knows nothing of embeddings."""
