"""The socket-activated user service: its units, installer and doctor checks."""
