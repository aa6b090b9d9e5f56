"""These need the tf-agents extra. `make test-tf-agents` runs them, in a second virtual environment."""

from tfrl.support.legacy_keras import import_tf_agents

import_tf_agents("This test")
