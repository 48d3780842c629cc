"""The same evaluation over files."""
