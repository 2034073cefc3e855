"""Has the linker put the functions of pytorch/ that run for every op side by side.

Left in their files' order they lie on about 50 pages, and PyTorch's own code for an op already
takes all the pages that the processor can keep addresses for. c/hot_code.lds does the same for the
runtime. A pattern that is missing here, or matches nothing, costs only speed.
"""

import re
import subprocess
from pathlib import Path

# Patterns for mangled names, in the order of an op's way.
_PER_OP = """
    9Intercept RouteCall Operator2Of SessionOfThisThread 4CallC 4Call9arguments OpLock
    RouteUnderLock 14ConcernsDeviceERK*DeviceE Deferral10RunOrDefer*CallE Deferral6RunNow*CallE
    RunningSessions RunOwnOp MakeInFileIfBucket LoadOnlyRoutedExperts _13Run RunWithRetry Sites4Next
    8Describe*Site ManageOwnOperand IsLarge CanHaveTwin Attempt KernelScope OpenOp Step7BeginOp
    Block2Of Block5Point Block6Attach Block4List Block7Destroy Registry3Get 5Check
    pytorch8OpMemory OutstandingMemory3Get 5Erase Cpu8allocate Route3Run redispatchBoxed
    Shortcut*clE wrap_kernel_functor_unboxed_*Shortcut computeDispatchKey
    TensorBase3dim TensorBase6nbytes _M_releaseEv intrusive_ptr*_target*reset_not_null_
    intrusive_ptr*StorageImpl*re[st] intrusive_ptr*TensorImpl*re[st]
"""


def linker_flags(compiler: list[str], folder: Path) -> list[str]:
    """Writes a script into the folder. There are none if the linker could not read that."""
    linker = subprocess.run(
        [*compiler, "-Wl,--version"], capture_output=True, text=True, check=False
    )
    if not re.search(r"^(GNU ld|(\w+ )?LLD) ", linker.stdout, re.MULTILINE):
        return []
    sections = "".join(f"*(.text._Z*{name}*)\n" for name in _PER_OP.split())
    script = folder / "per_op.lds"
    script.write_text(f"SECTIONS {{ .text.per_op : {{\n{sections}}} }} INSERT BEFORE .text;\n")
    return ["-ffunction-sections", f"-T{script}"]
