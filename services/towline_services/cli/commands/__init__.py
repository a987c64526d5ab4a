"""Each command's flags. The work is done in `admin`, or by a service."""
