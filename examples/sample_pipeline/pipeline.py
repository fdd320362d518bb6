import csv

import drmaa2py as drmaa2

align = drmaa2.JobTemplate(min_phys_memory="100M", time_limit="20s", retry=drmaa2.Retry(attempts=3))
with open("samples.csv") as sheet, drmaa2.create_job_session("study", exist_ok=True) as session:
    rows = {row["sample"]: list(row.values()) for row in csv.DictReader(sheet)}
    templates = [align.replace(remote_command="./align", args=row) for row in rows.values()]
    for job in session.as_completed(session.run_jobs(templates, keys=rows.keys())):
        print(job.key, job.last_info.job_state.name, "in attempt", job.last_info.attempt)
