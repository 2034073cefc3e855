"""Runs a PyTorch step inside a memory budget. `_step.py` is the public face.

A dispatch mode (`_mode.py`) sees each op, and a session (`_session.py`) passes it to the eager
runtime through a C++ shim (`shim/`), which points storages at their bytes and serves allocations.
"""
