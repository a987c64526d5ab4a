"""What a parent's status will say. Pure, so that the services and `towline render` agree."""
