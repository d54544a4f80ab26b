"""Networks that turn sounds into activity."""
