"""The traits, the site options, and telling the products apart."""

import pytest

from drmaa2py.backend import (
    DrmCommunicationException,
    InvalidArgumentException,
    Site,
    UnsupportedOperationException,
)
from drmaa2py_backends.pbs import PbsBackend

from ..transcripts import ReplayHost
from .support import (
    HISTORY_OFF,
    HISTORY_ON,
    MACHINE,
    VERSION,
    altered,
    backend,
    request,
    says,
)

# As Torque's source prints them: it has not been run.
TORQUES = [
    says("qstat --version", stderr="Version: 6.1.3\nCommit: 34ff845\n"),
    says("qstat --version", stderr="version: 2.5.13\n"),
]


def test_the_traits_follow_the_server():
    traits = backend(described=HISTORY_OFF).describe()
    assert (traits.version, traits.max_array_size, traits.reserves) == ("23.06.06", 10_000, True)
    assert traits.cluster == "pbshost"
    assert "gpu_type" not in traits.fields
    assert "gpu_type" in backend(gpu_type_resource="gpu_model").describe().fields
    assert (
        not backend(described=altered(HISTORY_ON, "resv_enable = True", "resv_enable = False"))
        .describe()
        .reserves
    )


@pytest.mark.parametrize(
    ("version", "throttles"),
    [("20.0.1", False), ("22.05.11", True), ("2020.1.4", False), ("2022.1.7.20241004133957", True)],
)
def test_older_servers_cannot_throttle_arrays(version, throttles):
    assert (
        backend(described=altered(HISTORY_ON, "23.06.06", version)).describe().throttles_arrays is throttles
    )


@pytest.mark.parametrize(
    ("answer", "kind", "message"),
    [
        (TORQUES[0], UnsupportedOperationException, "Torque 6.1.3, which is not supported"),
        (TORQUES[1], UnsupportedOperationException, "Torque 2.5.13, which is not supported"),
        (altered(VERSION, "23.06.06", "PBSPro_13.1.1.162303"), UnsupportedOperationException, "too old"),
        (says("qstat", stderr="error: invalid option", status=1), DrmCommunicationException, "not that of"),
    ],
)
def test_another_product_is_refused_and_never_driven(answer, kind, message):
    made = PbsBackend(Site(host=ReplayHost(answer), options={}, state_dir="/state"))
    for call in (made.describe, made.reservations, lambda: made.submit(request()), lambda: made.find("tag")):
        with pytest.raises(kind, match=message):
            call()
    assert made.host.calls == [["qstat", "--version"]] * 4


def test_detection(tmp_path):
    def detects(*records):
        return PbsBackend.detect(ReplayHost(*records, environment={"PBS_CONF_FILE": str(tmp_path / "conf")}))

    assert not detects(VERSION, MACHINE), "it is not configured"
    assert detects(TORQUES[0], MACHINE), "it must be refused, not passed over"
    (tmp_path / "conf").write_text("PBS_SERVER=pbshost\n")
    assert detects(VERSION, MACHINE)
    assert not detects()
    assert not detects(VERSION)
    assert not detects(says("qstat", stderr="error: invalid option", status=1), MACHINE)


def test_a_bad_option_is_named():
    with pytest.raises(InvalidArgumentException, match="tag is software or name, not 'comment'"):
        backend(tag="comment")
