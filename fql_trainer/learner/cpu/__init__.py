"""The back end for CPUs. It turns a traced graph into calls of a few C kernels, which threads run without Python.

graph → `lowering` → instructions → `schedule` → chains → `tables` → `kernels/threads.c`
"""

from fql_trainer.learner.cpu.executable import Executable
from fql_trainer.learner.cpu.library import begin_loading

__all__ = ["Executable", "begin_loading"]
