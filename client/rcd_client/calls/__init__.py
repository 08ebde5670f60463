"""The calls of the clients, each written once. `rcd_client.steps` says how."""
