"""Reads recorded episodes: CSV files, as traces and plant historians write them, and Minari datasets."""
