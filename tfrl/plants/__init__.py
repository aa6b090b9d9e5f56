"""Plants that a `plant.yaml` describes: one set-point task, on an FMU or on a model that is fitted to logs."""
