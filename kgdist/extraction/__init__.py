"""Relation extraction from text, helped by a graph model."""
