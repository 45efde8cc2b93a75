"""From a model's name to its files on disk: the catalogue, the resolver, downloads and conversion."""
