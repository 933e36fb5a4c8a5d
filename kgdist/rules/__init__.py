"""Paths of up to three steps that predict a relation, and their weight beside a model's score."""
