"""The four services, and the command line above them."""
