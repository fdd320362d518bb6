site_name: drmaa2py
site_description: Run and control jobs on Slurm, Grid Engine, PBS, LSF and the local machine
use_directory_urls: false  # so that the built pages can be read straight from the disk

theme:
  name: readthedocs
  highlightjs: false  # it would come from another site; Pygments does the work at build time

extra_css: [style.css]

nav:
  - First job: index.md
  - Run jobs:
      - Templates: templates.md
      - Job scripts: scripts.md
      - Waiting and control: jobs.md
      - Outcomes: outcomes.md
      - Arrays and dependencies: arrays.md
      - Retries and checkpoints: retries.md
      - Many short tasks: short-tasks.md
      - Python functions: functions.md
      - Sessions and restarts: sessions.md
      - Parallel jobs: parallel.md
      - Allocations: allocations.md
      - Containers: containers.md
  - Use a cluster:
      - The command line: command-line.md
      - Sample sheets: sample-sheets.md
      - Reports: report.md
      - Configuration: configuration.md
      - SSH: ssh.md
      - No shared folder: no-shared-folder.md
      - Monitoring: monitoring.md
      - Reservations: reservations.md
  - Build on it:
      - Examples: examples.md
      - Workflow engines: embedding.md
      - Dask: engines/dask.md
      - Parsl: engines/parsl.md
      - Snakemake: engines/snakemake.md
      - Write an adapter: engines/write-an-adapter.md
      - Move from another library: migrating.md
      - The drmaa package's API: drmaa-v1.md
      - The drmaa package in detail: reference/drmaa-v1.md
      - Write a backend: write-a-backend.md
      - Conformance suite: conformance.md
  - Schedulers:
      - Support table: support.md
      - Slurm: schedulers/slurm.md
      - Grid Engine: schedulers/sge.md
      - PBS: schedulers/pbs.md
      - LSF: schedulers/lsf.md
      - The local machine: schedulers/local.md
  - How it works:
      - Promises and limits: promises.md
      - Performance: performance.md
      - Architecture: architecture.md
      - Stored format: stored-format.md
  - API reference:
      - drmaa2py: api/drmaa2py.md
      - Adapters: api/adapters.md
      - Plugins: api/plugins.md

validation:  # with --strict, each of these fails the build
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            filters: ["!^_", "!^TYPE_CHECKING$"]
            inherited_members: true
            members_order: source
            separate_signature: true
            show_attribute_values: false
            show_bases: false
            show_if_no_docstring: true
            show_labels: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
