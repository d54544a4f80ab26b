"""Evaluations: each takes a model and returns labelled tables."""
