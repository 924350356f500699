"""What the model formats share: arithmetic on shapes, and plans for the sizes of each call."""
