site_name: drmaa2py
site_description: Run and control jobs on Slurm, Grid Engine, PBS, LSF, HTCondor and the local machine
use_directory_urls: false  # so that the built pages can be read straight from the disk

theme:
  name: readthedocs
  highlightjs: false  # it would come from another site; Pygments does the work at build time

extra_css: [style.css]

nav:
  - Start:
      - Install, and a first job: index.md
      - Six concepts: concepts.md
      - Set up on a cluster: cluster.md
  - Guides:
      - Run your job scripts: scripts.md
      - Wait, read and control: jobs.md
      - Arrays and dependencies: arrays.md
      - A job for each row of a sheet: sample-sheets.md
      - Survive a restart: sessions.md
      - Retries and checkpoints: retries.md
      - See what happened: report.md
      - Many short tasks: short-tasks.md
      - Python functions: functions.md
      - Copy files: staging.md
      - Work over SSH: ssh.md
      - No shared folder: no-shared-folder.md
      - Several machines, or MPI: parallel.md
      - Allocations: allocations.md
      - Containers: containers.md
      - Look at a cluster: monitoring.md
      - Troubleshooting: troubleshooting.md
  - Engines:
      - Snakemake: engines/snakemake.md
      - Dask: engines/dask.md
      - Parsl: engines/parsl.md
      - Toil: engines/toil.md
      - Hydra: engines/hydra.md
      - joblib and scikit-learn: engines/joblib.md
      - Programs for the drmaa package: drmaa-v1.md
      - Move from another tool: migrating.md
      - Build on the library: embedding.md
      - Write an adapter: engines/write-an-adapter.md
      - Examples: examples.md
  - Schedulers:
      - Support table: support.md
      - Slurm: schedulers/slurm.md
      - Grid Engine: schedulers/sge.md
      - PBS: schedulers/pbs.md
      - LSF: schedulers/lsf.md
      - HTCondor: schedulers/htcondor.md
      - The local machine: schedulers/local.md
      - What was run where: tested.md
      - Tested features and engines: tested-features.md
  - Reference:
      - Template fields: templates.md
      - States, outcomes and errors: outcomes.md
      - Settings: configuration.md
      - Commands: command-line.md
      - Commands that start jobs: reference/run-and-submit.md
      - Sheets and reports: reference/sheets-and-reports.md
      - Submit options: reference/submit-options.md
      - Directives: reference/directives.md
      - The job script: reference/job-script.md
      - Sessions and keys: reference/sessions.md
      - Retries: reference/retries.md
      - Packed commands: reference/packing.md
      - Functions as jobs: reference/functions.md
      - Allocations and steps: reference/allocations.md
      - Files: reference/files.md
      - SSH: reference/ssh.md
      - Jobs with no shared folder: reference/no-shared-folder.md
      - Containers: reference/containers.md
      - Listings and reservations: reference/monitoring.md
      - The local supervisor: reference/local-supervisor.md
      - The drmaa package: reference/drmaa-v1.md
      - API: api/drmaa2py.md
      - API of the adapters: api/adapters.md
      - Guarantees and limits: promises.md
      - Faults: reference/faults.md
      - Performance: performance.md
      - Glossary: reference/glossary.md
      - Changelog: reference/changelog.md
      - Upgrade steps: reference/upgrading.md
  - Contributing:
      - Architecture: architecture.md
      - Terms of the source: architecture/terms.md
      - Design decisions: architecture/decisions.md
      - Write a backend: write-a-backend.md
      - Offer more features: backends/features.md
      - A backend with no shared folder: backends/no-shared-folder.md
      - API for backends: api/plugins.md
      - Conformance suite: conformance.md
      - Stored format: stored-format.md
      - The stored journal: stored-format/journal.md
      - The stored job folder: stored-format/job-folder.md
      - Stored local pools: stored-format/local.md

validation:  # with --strict, each of these fails the build
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.snippets: {base_path: !relative $config_dir, check_paths: true}  # for CHANGELOG.md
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
