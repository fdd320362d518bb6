import tracemalloc

import drmaa2py as drmaa2
from drmaa2py.testing._lab import AT_GATE, sh

GIGABYTE = 1 << 30


def test_a_gigabyte_is_followed_in_constant_memory(tmp_path):
    """The file is sparse, and all one line: the worst case for a reader of lines."""
    output = tmp_path / "out"
    script = f"dd if=/dev/null of=out bs=1 seek={GIGABYTE}; {AT_GATE}; echo end"
    with drmaa2.create_job_session(contact="local") as session:
        job = session.run_job(sh(script, working_directory=tmp_path, output_path=output))
        total = 0
        tracemalloc.start()
        try:
            for piece in job.tail():
                if (total := total + len(piece)) == GIGABYTE:
                    (tmp_path / "gate").touch()
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
            (tmp_path / "gate").touch()
            output.unlink()
    assert (total, piece) == (GIGABYTE + 4, "end\n")
    assert peak < 32 << 20
