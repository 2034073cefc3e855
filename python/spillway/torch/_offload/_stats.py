"""What an offloaded step reports."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class OffloadStats:
    """Totals so far, over all the steps that share this one's options."""

    planned_steps: int = 0
    on_demand_steps: int = 0
    plans_made: int = 0
    recomputed_ops: int = 0
    peak_device_bytes: int = 0
    host_bytes: int = 0
    """In use now, as is `disk_bytes`."""
    disk_bytes: int = 0
    swapped_out_bytes: int = 0
    swapped_in_bytes: int = 0
    unmanaged_bytes: int = 0
    """What the last step used where the caller had put it, outside the budget."""
    overflow_bytes: int = 0
    """Workspace that did not fit, for ops that could not be stopped halfway."""
    stall_us: float = 0
    predicted_step_us: float = 0
    """Of the plan that the last planned step followed, from the ops' measured times."""
    last_fallback: str | None = None
    """Why a step last ran without a plan."""
