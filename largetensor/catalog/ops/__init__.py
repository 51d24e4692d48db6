"""The built-in operators, one module for each family. `forms` and `values` serve them all."""
