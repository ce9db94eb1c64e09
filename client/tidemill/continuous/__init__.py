"""The driver of a continuous job, which runs in the client."""
