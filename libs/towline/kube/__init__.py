"""The API server's client. Neither the renderer nor an operator's code imports it."""
