"""Events are aligned by arrival and joined into changes. No sockets, no wall clock."""
