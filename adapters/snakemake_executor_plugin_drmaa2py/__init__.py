"""A Snakemake executor for every scheduler that drmaa2py knows. Snakemake looks for these three names.

It imports every plugin at each start, also in each job, so no module here loads the library before it is used.
"""

from snakemake_executor_plugin_drmaa2py._executor import Executor
from snakemake_executor_plugin_drmaa2py._settings import ExecutorSettings, common_settings

__all__ = ["Executor", "ExecutorSettings", "common_settings"]
