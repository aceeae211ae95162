"""The Feast views that the user declares, in the workspace or in a project of their own."""
