"""Retries of an attempt whose record does not show how it ended."""

from drmaa2py import Retry

from .site import DONE, ending

#: The script's later lines go nowhere, and the record is put back once the job has left the queue.
LOSES_ITS_END = (
    'r=$(readlink /proc/$$/fd/1); r=${r%.out}.rec; mv "$r" "$r.kept"; ln -s /dev/null "$r"; exit 75'
)


def test_a_job_that_was_submitted_for_the_next_attempt_runs_it(make_site):
    site = make_site("sge", grace_period=4)
    with site.session() as session:
        then = f'[ "$DRMAA2PY_ATTEMPT" = 1 ] || exit 0; {LOSES_ITS_END}'
        session.run_job(site.job(then=then, gate="go", retry=Retry(2, on=[])), key="job")
    site.open_gate()
    assert site.final_runs() == {"job": 1}
    (kept,) = site.files("*.kept")
    kept.replace(kept.with_suffix(""))
    kept.with_suffix("").chmod(0o400)  # Nor can the caller note why it retries.
    site.wrappers.once("qsub", f'chmod u+w {kept.with_suffix("")}; real "$@"')
    assert ending(site.session().find_job("job")) == DONE
    assert site.runs() == {"job": 2}
