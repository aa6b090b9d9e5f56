"""Deep covering options (Jinnai et al. 2020)."""
