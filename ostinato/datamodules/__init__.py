"""Corpora to WebDataset shards to batches."""
