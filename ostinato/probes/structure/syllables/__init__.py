"""Twenty synthetic syllables of 200 ms, and the script that made them."""
