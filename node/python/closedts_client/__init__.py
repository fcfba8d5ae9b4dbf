"""Closed timestamps for a store in Python, through a closedts sidecar.

The store brings its own leases and log. Timestamps are nanoseconds since the Unix epoch.
"""

from .closer import Closer, NotLeaseholder, Write
from .node import Node

__all__ = ["Closer", "Node", "NotLeaseholder", "Write"]
