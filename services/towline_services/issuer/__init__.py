"""The issuers: they keep the certificates of the webhooks and of NATS fresh, and trusted."""
