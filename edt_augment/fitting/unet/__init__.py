"""Training the U-Net family."""
