"""Event-time windows, and the pipelines that read a stream."""
