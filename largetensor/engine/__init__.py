"""From a case to its outcome. Start reading at `pipeline.py`."""
