"""The compiled step: estimate, stop, select. Delivery, simulation and audit all run this code."""
