"""The page over a run or a log: served on loopback, or written as one file."""

from llenvs.viewer.export import write_html
from llenvs.viewer.server import Viewer

__all__ = ["Viewer", "write_html"]
