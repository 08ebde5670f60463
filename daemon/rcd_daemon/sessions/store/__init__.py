"""Where sessions are kept. `contract` says what a store must do, and `keeper` is the way in."""
