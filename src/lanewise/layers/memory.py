"""Scratch memory that workloads share."""

from lanewise.runtime.workspaces import Workspace


class MemoryManager(Workspace):
    """It holds what the neediest of its workloads does, and lends that for the length of a run.

    They take turns if they are run from several threads.
    """
