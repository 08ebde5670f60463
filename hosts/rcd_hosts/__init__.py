"""The programs that rcd plugs into, each with its adapter, installer and doctor checks."""
