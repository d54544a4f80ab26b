"""Everything to check and time on a new GPU: python -m benchmarks.gpu"""
