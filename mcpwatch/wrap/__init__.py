"""The config editor behind `wrap`, `unwrap` and `doctor`."""
