"""MXNet. `backend.BACKENDS` is what the registry loads."""
