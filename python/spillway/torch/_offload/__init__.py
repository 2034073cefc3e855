"""Runs a PyTorch step inside a memory budget. `_step.py` is the public face.

Ops never come here: the C++ library in `pytorch/` takes them from the dispatcher. This package has
the options, finds a step's state, and covers the few methods of a tensor that bypass ops.
"""
