"""Changes become windows, slices and detectors, and those a snapshot."""
