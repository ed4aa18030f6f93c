"""Stand-ins for a judge model, to test reward code without one."""

from llenvs.testing.scripted import ScriptedBackend
from llenvs.testing.server import Fault, JudgeServer

__all__ = ["Fault", "JudgeServer", "ScriptedBackend"]
