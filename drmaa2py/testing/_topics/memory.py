"""`memory_per_slot` asks for that much times the slots."""

import pytest

import drmaa2py as drmaa2
from drmaa2py.testing._lab import Lab, Topic

_KIB = 64 * 1024


class Memory(Topic):
    @pytest.mark.parametrize("slots", [1, 2])
    def test_memory__per_slot_is_granted_for_each(self, lab: Lab, slots: int) -> None:
        lab.needs("memory_per_slot", "min_slots")
        if slots > 1:
            lab.needs_machines(slots=slots)
        job = lab.run("echo ran", memory_per_slot=_KIB, min_slots=slots)
        assert lab.outputs(job) == ["ran\n"]
        assert (job.get_info().granted_memory or 0) >= _KIB * slots

    def test_memory__per_slot_and_per_machine_are_refused_together(self, lab: Lab) -> None:
        with pytest.raises(drmaa2.InvalidArgumentException, match="memory_per_slot"):
            lab.run(memory_per_slot=_KIB, min_phys_memory=_KIB)
        assert lab.session.get_jobs() == []
