"""Rules: which items a request may be given, and how the ranked list is made more varied."""
