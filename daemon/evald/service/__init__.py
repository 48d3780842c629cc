"""The running daemon: its loop, its feeds and its web server."""
