"""JSON, CSV and Parquet files, read in chunks of records that keep their line numbers."""
