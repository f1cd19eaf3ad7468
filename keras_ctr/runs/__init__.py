"""`train`, `Run`, the run's folder and versions, and the gate that publishes them."""
