"""`tfrl adapt`: fine-tunes pretrained weights for a SUMO project, and says whether that beat the baselines.

The simulators are in `simulators/traffic`, and the learners in `agents/metalight`.
"""
