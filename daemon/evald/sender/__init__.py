"""`evald send`: files go to a running daemon over HTTP."""
