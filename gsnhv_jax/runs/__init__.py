"""What makes or takes a run's folder: training, export and the benchmark."""
