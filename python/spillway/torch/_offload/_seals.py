"""Explains what PyTorch says when it is asked for the bytes of a sealed storage."""

from spillway._errors import UnsupportedError

_WORDS = ("Cannot access data pointer", "its data is not allocated yet")


def explain_seal(error: BaseException | None) -> None:
    """Raises a clearer error in the place of such a one."""
    if isinstance(error, RuntimeError) and any(words in str(error) for words in _WORDS):
        raise UnsupportedError(
            "C++ code reached a tensor's memory without a PyTorch op, which cannot be offloaded: "
            "the traceback above ends at its call. Make that call between steps, or in a custom op "
            "that takes every tensor it uses as an argument, or first call the tensor's "
            "data_ptr(), which moves it out of the budget"
        ) from error
