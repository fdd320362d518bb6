"""The parent of a supervisor or launcher on Linux. If that is killed, its jobs become this process's children.

It is a program of its own, so that a `pkill` that is meant for the supervisor spares it.
"""

import os
import sys

if __name__ == "__main__":
    sys.path.append(os.path.dirname(__file__))
    __import__("supervisor.children").children.outlast(*map(int, sys.argv[1:]))
