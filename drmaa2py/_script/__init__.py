"""The job script: a fixed half in shell, and the half that is generated for each submission."""
