"""What older releases stored, as today's code reads it. Each stored format that has changed has one `upgrade` here.

Old defaults and old names live only in this package. Nothing but `keras_policy` loads TensorFlow.
"""
