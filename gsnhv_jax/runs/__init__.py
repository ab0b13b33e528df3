"""What makes or takes a run's folder: training, export and the benchmark."""

__all__ = ["export", "train_nuclei"]
