"""tfrl's own environments. `envs.catalog` lists them by id."""
