"""Signal control: a compiled simulator of one junction, the files that describe traffic, and SUMO."""
