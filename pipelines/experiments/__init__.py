"""A/B tests: starting, ramping and stopping one, and its report."""
