"""The operations that the networks are built from, and the selection of their kernels.

`switch.py` turns off our own CPU kernels. `choice.py` selects compiled code and a GPU's attention kernel.
"""
