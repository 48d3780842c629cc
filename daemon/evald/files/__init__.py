"""JSON, CSV, Parquet and workbooks, read in chunks of records that keep their line numbers."""
