"""What goes into a training loop: filling, losses, the rival methods and their comparison."""
