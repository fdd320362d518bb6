"""Private scheduler clusters on loopback, for the live tests. `python -m tests.clusters` starts one."""

from .base import Cluster, ClusterError, MissingPackages, wait_until
from .htcondor import HTCondor, UnsharedHTCondor
from .lsf import Lsf
from .pbs import BarePbs, Pbs
from .sge import GridEngine
from .slurm import BareSlurm, Slurm
from .slurm_current import CurrentSlurm, CurrentStrictSlurm
from .slurm_federation import FederatedSlurm
from .slurm_hosts import SlurmOnHosts
from .slurm_strict import BareStrictSlurm, StrictSlurm
from .sshd import Sshd

__all__ = ["FLAVOURS", "SERVERS", "Cluster", "ClusterError", "MissingPackages", "wait_until"]

FLAVOURS: dict[str, type[Cluster]] = {
    "slurm": Slurm,
    "slurm-bare": BareSlurm,
    "slurm-strict": StrictSlurm,
    "slurm-bare-strict": BareStrictSlurm,
    "slurm-current": CurrentSlurm,
    "slurm-current-strict": CurrentStrictSlurm,
    "slurm-hosts": SlurmOnHosts,
    "sge": GridEngine,
    "pbs": Pbs,
    "pbs-bare": BarePbs,
    "lsf": Lsf,
    "htcondor": HTCondor,
    "htcondor-unshared": UnsharedHTCondor,
}
SERVERS: dict[str, type[Cluster]] = {**FLAVOURS, "slurm-federated": FederatedSlurm, "sshd": Sshd}
