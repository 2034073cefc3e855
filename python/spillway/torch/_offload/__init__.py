"""Runs PyTorch inside a memory budget. `_step.py` and `_limit.py` are the public faces.

Ops never come here: the C++ library in `pytorch/` takes them from the dispatcher. This package has
the options, finds steps and their state, and covers the few methods of a tensor that bypass ops.
"""
