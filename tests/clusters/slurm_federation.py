"""Two Slurm clusters in a federation, with one munged and one accounting database."""

from .base import wait_until
from .slurm import BareSlurm, Slurm


class _Sibling(BareSlurm):
    def __init__(self, origin):
        super().__init__({"MinJobAge": 300}, cluster_name="sibling")
        self._origin = origin

    @property
    def _munge_socket(self):
        return self._origin._munge_socket

    def _start_munge(self):
        """It uses the origin's."""

    def _accounting_settings(self):
        return self._origin._accounting_settings()


class FederatedSlurm(Slurm):
    """Clients reach the cluster "test". A job that cannot start there goes to the cluster "sibling"."""

    _sibling = None

    def _boot(self):
        super()._boot()
        self._sacctmgr("add", "cluster", "sibling")
        self._sibling = _Sibling(self)
        self._sibling.start()
        self._sacctmgr("add", "federation", "both", f"clusters={self._name},sibling")
        for member in (self, self._sibling):
            wait_until(lambda m=member: "Synced:Yes" in _federation(m), "the clusters to meet")

    def _tear_down(self):
        if self._sibling:
            self._sibling.stop()
        super()._tear_down()


def _federation(member):
    return member.admin(["scontrol", "show", "federation"]).stdout
