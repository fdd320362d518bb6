"""What `import drmaa` finds after `python -m drmaa2py.v1 --install`. It puts drmaa2py.v1 in its own place."""

from drmaa2py.v1 import *  # noqa: F403 (a thread that imports `drmaa` meanwhile may be given this very module)
from drmaa2py.v1 import install

install()
