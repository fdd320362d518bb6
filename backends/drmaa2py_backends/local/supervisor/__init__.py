"""The process that runs one pool's jobs.

It is imported under its bare name by `python -I -S`, so it uses relative imports and the standard library
alone. It has one thread, which lets it set its own directory, umask and limits for each job that it spawns.

`main` starts the `server`, which hands requests to `controls` and to the `pool`. The pool asks the `scheduler`
what starts next, and has the `runner` start and follow it, by `spawn` or through a `launcher`. Each change
is entered in the job `table`, which logs it to the `spool` and writes ends to `exit_records`. `recovery` reads
the log after a crash, and `exits` for the jobs that have ended since. `outcomes` and `retries` judge an end, with
the job script's `records`. `gone_pools` winds up the pool of a machine that has gone, and by `restart`
the reaper replaces a supervisor that was killed.
"""
