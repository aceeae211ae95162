"""The built-in groups of the ranker's features, one a file. `shortlist.ranking.matrix` lists them."""
