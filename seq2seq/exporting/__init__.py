"""From a run's folder to one file that runs without PyTorch."""
