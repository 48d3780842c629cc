"""A record becomes zero or more events, as typed columns, or a reason for rejection."""
