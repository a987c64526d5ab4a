"""NATS: the work queues between the services, who is alive, and who schedules what.

Nothing on the bus is truth. Whatever is lost here, the watcher sends again from its cache.
"""
