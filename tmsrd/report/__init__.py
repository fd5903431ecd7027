"""The report of `tmsrd evaluate`: one HTML file that needs nothing else."""
