"""`towline explain`: a parent's tree. It reads only the cluster, so it works if Towline is down."""
