"""Tells whether a person may be holding this process at a breakpoint, which is no reason to give up on a call."""

import sys
import traceback


def is_editor_attached() -> bool:
    """Whether VS Code's or PyCharm's debugger is attached. Its pause stops every thread."""
    return bool((pydevd := sys.modules.get("pydevd")) and pydevd.get_global_debugger())


def is_debugging() -> bool:
    """Whether an editor's debugger is attached, or some thread is at pdb's prompt."""
    if is_editor_attached():
        return True
    if "pdb" not in sys.modules:
        return False
    stacks = map(traceback.walk_stack, sys._current_frames().values())
    return any(frame.f_globals.get("__name__") == "bdb" for stack in stacks for frame, _ in stack)
