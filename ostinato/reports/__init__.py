"""Views of a run's local results."""
