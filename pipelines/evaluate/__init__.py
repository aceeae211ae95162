"""What is decided on valid, and a release's metrics on test."""
