"""`towline dev`: a cluster and the services, reloaded at each edit."""
