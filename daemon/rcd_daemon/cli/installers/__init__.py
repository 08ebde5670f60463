"""What `rcd install` can set up, a module a target."""
