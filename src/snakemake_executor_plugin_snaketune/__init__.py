"""Snakemake's executor interface to snaketune's backends.

The engine submits the stages itself. What arrives here are the rules that users add, which get
Snakemake's ordinary job command.
"""

from snakemake_interface_executor_plugins.settings import CommonSettings

from snakemake_executor_plugin_snaketune._executor import Executor

__all__ = ["Executor", "common_settings"]

common_settings = CommonSettings(
    non_local_exec=True,
    implies_no_shared_fs=False,
    job_deploy_sources=False,
    auto_deploy_default_storage_provider=False,
)
