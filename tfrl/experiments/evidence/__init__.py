"""What an engineer needs to sign a controller off: violations, step responses, stress trials, a verdict and a page."""
