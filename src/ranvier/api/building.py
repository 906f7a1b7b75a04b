"""The public names of ports, projections, parameters and logs."""
