"""`shortlist init`: looks at a log, and works out the settings by which ingest reads it."""
