"""The hooks of a pytest that `largetensor nightly` has started."""
