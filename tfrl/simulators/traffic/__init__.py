"""Signal control at one junction: a compiled simulator, the files that describe a junction, and SUMO."""
