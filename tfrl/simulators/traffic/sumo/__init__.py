"""Traffic lights in SUMO: one by its lanes, or all of a project by their movements."""
