"""Run a percolation model for a thousand pairs of parameters, and collect NAME.csv and NAME.png.

    python examples/parameter_sweep.py

Kill it whenever you like. The jobs run on, and the same command picks them up, since each has a key.
"""

import argparse
import csv
import sys
from pathlib import Path

from matplotlib.figure import Figure
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

import drmaa2py as drmaa2

MODEL = Path(__file__).resolve().with_name("parameter_sweep_model.py")
ATTEMPTS = 3


def sweep(session, points, python):
    """A job for each point, all ended."""
    templates = [
        drmaa2.JobTemplate(remote_command=python, args=[MODEL, *point], time_limit="5m") for point in points
    ]
    keys = [f"size={size},openness={openness}" for size, openness in points]
    columns = "{task.description}", BarColumn(), MofNCompleteColumn(), "{task.fields[failed]} failed"
    with Progress(*columns, TimeElapsedColumn()) as progress:
        for attempt in range(1, ATTEMPTS + 1):
            bar = progress.add_task(f"Attempt {attempt} on {session.contact}", total=len(points), failed=0)
            # Only a key that is new, or whose job has failed, gets a new job. New ones go out as one array.
            jobs = session.run_jobs(templates, keys=keys, retry_failed=True, wait_for_room=True)
            failed = 0
            for job in session.as_completed(jobs):
                failed += job.last_info.job_state is not drmaa2.JobState.DONE
                progress.update(bar, advance=1, failed=failed)
            if not failed:
                break
    return jobs


def collect(point, job):
    info = job.last_info
    row = {"size": point[0], "openness": point[1], "job_id": job.job_id}
    if info.job_state is not drmaa2.JobState.DONE:
        last_line = info.annotation or job.read_error().strip().rpartition("\n")[2]
        return row | {"problem": f"{info.termination_reason.name}: {last_line}"}
    try:
        return row | {"percolates": float(job.read_output())}
    except ValueError as error:
        return row | {"problem": str(error)}


def write_table(rows, path):
    with open(path, "w", newline="", encoding="utf-8") as file:
        table = csv.DictWriter(file, ["size", "openness", "percolates", "job_id", "problem"])
        table.writeheader()
        table.writerows(rows)


def draw(rows, path):
    figure = Figure(layout="constrained")
    axes = figure.subplots()
    for size in sorted({row["size"] for row in rows}):
        curve = {row["openness"]: row["percolates"] for row in rows if row["size"] == size}
        axes.scatter(curve.keys(), curve.values(), s=6, label=f"{size} by {size}")
    axes.axvline(0.5927, color="grey", linestyle="--", label="threshold of an endless grid")
    axes.set(xlabel="share of open cells", ylabel="share of grids that water gets through")
    axes.legend()
    figure.savefig(path, dpi=150)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--name", default="percolation", help="of the session and the two files")
    parser.add_argument("--contact", help="by default the scheduler that is found here")
    parser.add_argument("--sizes", type=positive, nargs="+", default=[8, 16, 32, 64], help="of the grid")
    parser.add_argument("--steps", type=positive, default=250, help="values of openness for each size")
    parser.add_argument("--python", default=sys.executable, help="the interpreter on the execution hosts")
    options = parser.parse_args()

    values = [round(0.4 + 0.4 * step / options.steps, 6) for step in range(options.steps)]
    points = [(size, openness) for size in options.sizes for openness in values]
    with drmaa2.create_job_session(options.name, options.contact, exist_ok=True) as session:
        rows = list(map(collect, points, sweep(session, points, options.python)))

    good = [row for row in rows if "problem" not in row]
    write_table(rows, f"{options.name}.csv")
    draw(good, f"{options.name}.png")
    print(f"{len(good)} of {len(rows)} runs succeeded. See {options.name}.csv and {options.name}.png")
    return 0 if good == rows else 1


def positive(text):
    if (number := int(text)) < 1:
        raise ValueError
    return number


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (drmaa2.Drmaa2Exception, OSError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit("The jobs run on. Repeat the command to pick them up.")
