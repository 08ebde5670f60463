"""The methods on the wire, a module an area. `rcd_protocol.methods` declares them."""
