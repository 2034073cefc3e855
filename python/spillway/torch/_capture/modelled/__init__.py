"""What it takes to capture a step on meta or fake tensors, as CUDA would run it."""
