"""Users' tables, read and cleaned the same way for training and for fresh events."""
